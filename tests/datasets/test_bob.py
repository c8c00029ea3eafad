import csv
import shutil

import pytest
from PIL import Image

from herml_protocols import HermlError, HermlWarning, run
from standins import frames_of
from synthetic import measure, real_data


@pytest.fixture
def protocol(tmp_path):
    """Bob's own test protocol, with an image for each of its paths in the folder above."""
    folder = shutil.copytree(
        real_data("protocol-files/bob/idiap_protocol"),
        tmp_path / "p",
        copy_function=shutil.copyfile,
    )
    (folder / "dev").chmod(0o755)
    for path in folder.rglob("*.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            (file := tmp_path / f"{row['path']}.pgm").parent.mkdir(exist_ok=True)
            Image.fromarray(frames_of(row["path"], row["subject_id"])[0]).save(file)
    return folder


def test_templates_are_sets(protocol, plan, run_three):
    drawn = plan("identification", protocol)
    test, sources = drawn.folds[0].tests["dev"], drawn.dataset.sources
    assert (len(drawn.folds[0].train), len(test.gallery), len(test.probes)) == (200, 20, 100)
    assert {len(sources[template]) for template in test.gallery} == {5}
    assert min(run_three("identification", protocol, "rank1")[1]) > 0.9
    results = run("verification", protocol.parent, "mean-cosine", splits=protocol)
    assert measure(results, "auc")["mean"] > 0.99


def test_listed_matches_and_missing_files(protocol, plan):
    matching = protocol / "dev/for_matching.csv"
    matching.write_text("Enroll_Template_ID;Probe_Template_ID\n3;30\n4;30\n")
    assert plan("verification", protocol).folds[0].tests["dev"].same.tolist() == [True, False]
    (protocol.parent / "s3/8.pgm").unlink()
    with pytest.raises(HermlError, match=r"s3/8 \(for_probing.csv, line 2\)"):
        plan("verification", protocol)
    matching.write_text("enroll_template_id,probe_template_id\n3,nobody\n")
    with pytest.raises(HermlError, match="line 2: nobody is no template"):
        plan("verification", protocol)


@pytest.mark.parametrize(
    "spec", ["identification:gallery=2", "identification:per_person=5", "verification:pairs=9"]
)
def test_options_of_other_data_are_refused(spec, protocol, plan):
    with pytest.raises(HermlError, match="cannot apply to a Bob protocol"):
        plan(spec, protocol)


def test_a_listed_file_is_found_however_its_accents_are_encoded(protocol, plan):
    shutil.copytree(protocol.parent / "s3", protocol.parent / "Jos\u00e9")
    text = "path,subject_id\nJose\u0301/8,3\n"
    (protocol / "dev/for_probing.csv").write_text(text, encoding="utf-8")
    assert plan("identification", protocol).dataset.sources[-1][0].is_file()


def test_subjects_match_whatever_their_accents_and_lost_zeros_are_pointed_out(protocol, plan):
    def listing(enrolled, probed):
        for name, subject in (("enrolling", enrolled), ("probing", probed)):
            text = f"path,subject_id\ns3/8,{subject}\ns4/8,bo\n"
            (protocol / f"dev/for_{name}.csv").write_text(text, encoding="utf-8")
        return plan("verification", protocol).folds[0].tests["dev"].same.tolist()

    assert listing("Jose\u0301", "Jos\u00e9") == [True, False, False, True]
    assert listing("Ann\xa0Lee", "Ann Lee") == listing("3.0", "3") == [True, False, False, True]
    with pytest.warns(HermlWarning, match=r"007 and 7 count as two.*spreadsheet"):
        listing("007", "7")
