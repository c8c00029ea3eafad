"""The commands that name people, from `extract` to `verify`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from . import flags
from .terminal import echo

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `herml fit`.")]
GalleryFile = Annotated[Path, typer.Argument(metavar="GALLERY", help="A file from `herml enroll`.")]
Data = Annotated[Path, typer.Argument(help="A <person>/<clip> tree, an .npz or a .mat file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
_CLIP = "A video, a photo, a folder of frames or an .npy."


@flags.shared
def extract(
    videos: Annotated[Path, typer.Argument(help="A <person>/<clip> tree, a folder or a video.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the faces and contact sheets.")],
    **options: Any,
) -> None:
    """Write the faces found in each clip, with a contact sheet to look at."""
    from .._recognition import extraction
    from .printing import print_rows

    rows = extraction.extract(videos, out, **options)
    print_rows(("set", "tracks", "frames", "sheet"), [list(row.values()) for row in rows])


@flags.shared
def fit(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The file to write.")],
    method: Annotated[str, typer.Option(metavar=flags.SPEC, help="See `herml list`.")] = "herml",
    seed: flags.Seed = 0,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keeps checkpoints, so that training resumes."),
    ] = None,
    **options: Any,
) -> None:
    """Train a model on labelled clips."""
    from .._recognition.files import check_target
    from .._recognition.model import Model

    check_target(out, "model")
    model = Model.fit(data, method, seed=seed, cache=cache, **options)
    model.save(out)
    echo("Fitted {method} on {clips} clip(s) of {people} people.".format(**model.summary))
    accuracy = model.summary["accuracy"]
    shown = "cannot be measured on these clips" if accuracy is None else f"{accuracy:.1%}"
    echo(f"Held-out accuracy: {shown}")
    echo(f"Saved to {out}")


def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    plugins: flags.Plugins = None,
) -> None:
    """Write the network that a model trained as an ONNX file, for use as --encoder."""
    from .._recognition.model import Model

    Model.load(model, plugins=plugins or ()).export_encoder(out)
    echo(f"Saved to {out}")


@flags.shared
def enroll(
    model: ModelFile,
    data: Data,
    gallery: Annotated[Path, typer.Option(metavar="FILE", help="Created, or added to.")],
    name: Annotated[
        str | None,
        typer.Option(metavar="PERSON", help="DATA is one clip, or a folder of clips, of PERSON."),
    ] = None,
    replace_model: Annotated[
        bool,
        typer.Option("--replace-model", help="Rebuild another model's gallery from DATA alone."),
    ] = False,
    **options: Any,
) -> None:
    """Add people to a gallery. Needs no retraining."""
    from .._recognition.gallery import Gallery
    from .._recognition.model import Model

    loaded = Model.load(model, **options)
    with Gallery.editing(gallery, loaded, replace_model=replace_model) as opened:
        added = opened.enroll(data, name)
    echo(f"Enrolled {_count(added)}." if added else "These clips were enrolled already.")
    echo(f"{gallery} has {_count(opened.people)}.")


def list_people(gallery: GalleryFile, as_json: AsJson = False) -> None:
    """Show who is enrolled."""
    from .._recognition.files import read_outline
    from .printing import print_rows

    stored = read_outline(gallery, "gallery")
    entries = stored["roster"]["entries"] if stored["roster"] else []
    people = dict(Counter(entry["person"] for entry in entries))
    if as_json:
        typer.echo(json.dumps(people, indent=2))
        return
    print_rows(("person", "sets"), sorted(people.items()))
    method, reading = stored["model"]["method"], stored["model"]["reading"]
    source = f"encoder {reading['encoder']['name']}" if reading["from_images"] else "on features"
    echo(f"{_count(people)}; method {method}, {source}.")


def remove(gallery: GalleryFile, person: str, plugins: flags.Plugins = None) -> None:
    """Remove a person's sets."""
    from .._recognition.gallery import Gallery

    with Gallery.editing(gallery, plugins=plugins or ()) as opened:
        opened.remove(person)
    echo(f"Removed {person}. {gallery} has {_count(opened.people)}.")


@flags.shared
def identify(
    gallery: GalleryFile,
    clips: Annotated[list[str], typer.Argument(metavar="CLIP...", help=_CLIP)],
    far: Annotated[
        float | None, typer.Option(metavar="RATE", help="The share of strangers who get a name.")
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Name each face track of the clips."""
    from .._recognition.gallery import Gallery
    from .printing import print_tracks

    opened = Gallery.load(gallery, **options)
    rows = opened.identify(clips, far)
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    else:
        print_tracks(rows)
    if far is None:
        note = "No threshold was applied: strangers get the nearest name too. See --far."
    else:
        note = f"Scores below {opened.threshold(far):.4g} are unknown, for --far {far:g}."
    echo(note, err=as_json)


@flags.shared
def verify(
    model: ModelFile,
    first: Annotated[str, typer.Argument(metavar="CLIP", help=_CLIP)],
    second: Annotated[str, typer.Argument(metavar="CLIP", help="Another.")],
    far: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="The share of different-person pairs accepted."),
    ] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Tell whether two clips show one person."""
    from .._recognition.model import Model

    verdict = Model.load(model, **options).verify(first, second, far)
    rule = "equal error" if far is None else f"--far {far:g}"
    answer = "Same person" if verdict["same"] else "Different people"
    words = "{}: score {score:.4g}, threshold {threshold:.4g} ({}).".format(answer, rule, **verdict)
    echo(json.dumps(verdict) if as_json else words)


def _count(people: dict[str, int]) -> str:
    noun = "person" if len(people) == 1 else "people"
    return f"{sum(people.values())} set(s) of {len(people)} {noun}"
