"""The rates that the paper prints, in percent."""

from dataclasses import replace

from herml_protocols.hookspecs import Method

_SOURCE = (
    "Huang, Wang, Shan and Chen, Pattern Recognition 48(10), 2015, Tables 1 and 4, on the authors' "
    "own face crops, trials and, for PaSC, network features"
)

_COLUMNS_1 = [(name, "rank1") for name in ("YTC", *(f"COX-{n}" for n in (12, 13, 23, 21, 31, 32)))]
_TABLE_1 = {
    "maxmd": (52.6, 36.4, 19.6, 8.9, 27.6, 19.1, 9.6),
    "ahisd": (63.7, 53.0, 36.1, 17.5, 43.5, 35.0, 18.8),
    "chisd": (66.3, 56.9, 30.1, 15.0, 44.4, 26.4, 13.7),
    "ssdml": (68.8, 60.1, 53.1, 28.7, 47.9, 44.4, 27.3),
    "itml": (65.3, 50.9, 46.0, 35.6, 39.6, 37.1, 34.8),
    "msm": (61.1, 45.5, 21.5, 11.0, 39.8, 19.4, 9.5),
    "dcc": (64.8, 62.5, 66.1, 50.6, 56.1, 64.8, 45.2),
    "mda": (65.3, 65.8, 63.0, 36.2, 55.5, 43.2, 30.0),
    "gda": (65.9, 68.6, 77.7, 71.6, 66.0, 76.1, 74.8),
    "cdl": (69.7, 78.4, 85.3, 79.7, 75.6, 85.8, 81.9),
    "lmkml": (70.3, 66.0, 71.0, 56.0, 74.0, 68.0, 60.0),
    "sgm": (52.0, 26.7, 14.3, 12.4, 26.0, 19.0, 10.3),
    "gmm": (61.0, 30.1, 24.6, 13.0, 28.9, 31.7, 18.9),
    "dis-itml": (68.4, 47.9, 48.9, 36.1, 43.1, 35.6, 33.6),
    "herml-sgm": (74.6, 94.9, 96.9, 94.0, 92.0, 96.4, 95.3),
    "herml-gmm": (73.3, 95.1, 96.3, 94.2, 92.3, 95.4, 94.5),
}
_COLUMNS_4 = [("YTF", "accuracy"), ("control", "tar@far=0.01"), ("handheld", "tar@far=0.01")]
_TABLE_4 = {
    "ahisd": (64.80, 21.96, 14.29),
    "chisd": (66.30, 26.12, 20.97),
    "ssdml": (65.38, 29.19, 22.89),
    "dcc": (68.28, 38.87, 37.53),
    "gda": (59.14, 41.88, 43.25),
    "cdl": (64.94, 42.62, 42.97),
    "herml-sgm": (75.16, 45.40, 45.46),
    "herml-gmm": (74.36, 46.61, 46.23),
}


def with_published_rates(method: Method) -> Method:
    rates = {
        column: round(percent / 100, 4)
        for columns, table in ((_COLUMNS_1, _TABLE_1), (_COLUMNS_4, _TABLE_4))
        if method.name in table
        for column, percent in zip(columns, table[method.name], strict=True)
    }
    return replace(method, published=rates, published_in=_SOURCE) if rates else method
