"""Applies the lists beside a source that name splits: `test.txt`, `splits.json`, or `test.csv` beside `all.csv`.

A list with its own transcripts is read as a source, and holds out the rows that it shares with the named source.
Any other list names rows by their ids, files or speakers. A list that cannot be matched to the rows is refused.
"""

import filecmp
import json
import os
import re
import tempfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.base.files import read_bytes, read_text
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import TEST, TRAIN, held_out_rank
from kencorpus.ledgers.split_names import split_in, split_name, split_of_folders, split_of_name
from kencorpus.ledgers.traits import NOT_GIVEN, speaker_keys
from kencorpus.sources.discovery import read_source
from kencorpus.sources.inference.columns import flag_as_split, kind_of
from kencorpus.sources.inference.splits import OWN_SPLIT
from kencorpus.sources.layouts.common_voice import is_common_voice
from kencorpus.sources.layouts.shards import holds_audio, is_shard
from kencorpus.sources.listing import THEN_BUILD, Listing, ReadOptions, RemoteFiles
from kencorpus.sources.paths import files_under, id_of, locate
from kencorpus.sources.tables.headers import FIELDS, fields_with, file_stem, match_columns
from kencorpus.sources.tables.tabular import LIST_SUFFIXES, NoHeader, read_lines, read_table
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_NEVER_A_LIST = re.compile(
    r"(?i)(readme|licen[cs]e|changelog)\b.*|build\.json|.*\.(md|rst|html?|pdf|docx?|py|ipynb|sh|log|png|jpe?g|zip|tar"
    r"|tgz|tar\.\w+|ark|ckpt|nemo|arrow|wrd|ltr|phn|lab|textgrid|eaf|srt|vtt)"
    r"|(state|dataset_info|dataset_dict)\.json"  # a saved Hugging Face dataset's own files
)
# These are never loaded, because loading one can run any code.
_SAVED_OBJECTS = (".pkl", ".pickle", ".p", ".joblib", ".npy", ".npz", ".pt", ".pth")
_ARRAY_OF_FLOATS = re.compile(rb"(?s).NUMPY.{4,6}\{'descr': '.[fc]")
_NAME_OF_OTHER_DATA = re.compile(
    r"(?i)(?<![a-z])(feat|emb|mfcc|mel|fbank|score|pred|logit|model|best|checkpoint|epoch|loss|stat|result|metric)"
)
_NAME_OF_SPLITS = re.compile(r"(?i)split|partition|fold(?!er)|subsets|train.*test")
_FOLDER_OF_LISTS = re.compile(
    r"(?i)(data|file|official|train.*test)?[-_ ]?(splits?|partitions?|folds?|lists?|subsets)([-_ ]?v?\d+)?"
    r"|sets|meta(data)?|etc|conf|docs?|protocols?"
)
_NAME_OF_SPEAKERS = re.compile(r"(?i)speaker|(?<!2)spk(?!2)")
_WHAT_IS_LISTED = re.compile(r"(?i)(file)?(ids?|names)\b|utt(erance)?s?|speakers?|spks?")
_SPLIT_WORD = re.compile(
    r"(?i)(?<![a-z])(train(ing)?|te?st(ing)?|dev|val(id|idation)?|eval|h[eo]ld.?out|split|subset|partition)(?![a-z])"
)
_TOKEN = re.compile(r"""[^\s,;|"'\[\]{}]+""")
_TWO_WORDS = re.compile(r"(?<![^\s,;|\"])[^\W\d_]+[,.]? (?!(?i:(fe)?male)\b)[^\W\d_]{2,}(?![\w/\\-]|\.\w)")
_FULL_NAME = re.compile(r"[^\W\d_][\w'’-]*(?:,? [^\W\d_][\w'’-]*){1,2}")
_OPENING_BYTES = 8192
_OPENING_ROWS = 200
_MOST_COLUMNS = 6
# If more files than this have one suffix and depth, there is one for each clip or chapter.
_MOST_LISTS_ALIKE = 50
_OWN_FILE = pl.when(pl.col("audio_column").is_null()).then("audio_file")  # null for a clip inside a shard
_CLAIMS = {"row": pl.UInt32, "split": pl.String, "by_speaker": pl.Boolean}

# For each entry of a list, the numbers of the rows that it names.
_Matches = list[list[int]]
# Fills a local copy of a remote file with so many of its first bytes, or with all.
_Fetch = Callable[[Path, int | None], None]


class _Unclear(InputError):
    """A list names splits, and it is not clear for which rows."""


@dataclass(frozen=True)
class _Entries:
    """A list's lines. `columns` has the values that may name rows, each with the fields that they may be."""

    columns: Sequence[tuple[Sequence[str], Sequence[str]]]
    splits: Sequence[str | None]
    lines: Sequence[str] = ()  # only of a file with no header
    has_text: bool = False
    has_split_column: bool = False


class _Refusal(InputError):
    """A list cannot be used. For a source on the hub, this is raised again with the file's address."""

    def __init__(self, path: Path, problem: str, rows: pl.DataFrame, address: str | None = None) -> None:
        self.path, self.problem = Path(os.path.normpath(path)), problem
        # That option would also ignore the source's own column of splits.
        option = "" if rows["split"].count() else "add --column split= (with nothing after the = sign), or "
        download = " To change the file, first download the dataset with `hf download`." if address else ""
        super().__init__(
            f"{address or self.path} seems to list splits, but {problem}.{download} Write one clip or speaker on each "
            "line, spelled as in the source, under the header id, path or speaker. Add a column called split, unless "
            f"the file's name gives the split. To ignore this list, {option}move the file to another folder."
        )


def with_remote_split_lists(listing: Listing, remote: RemoteFiles, options: ReadOptions) -> Listing:
    """Use the rules for a local source, on empty copies of its files that are filled only when they are needed."""
    with tempfile.TemporaryDirectory(prefix="kencorpus-") as folder:
        top = Path(folder, "dataset")
        source = top / remote.part
        (source.parent if is_shard(source.name) else source).mkdir(parents=True)
        paths = [top / name for name in remote.names if not is_shard(name)]
        for path in paths:
            if not (is_audio_name(path.name) or _NEVER_A_LIST.fullmatch(path.name)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

        def fetch(path: Path, first_bytes: int | None) -> None:
            with path.open("wb") as copy:
                copy.writelines(remote.stream(path.relative_to(top).as_posix(), first_bytes))

        files = [path.relative_to(source).as_posix() for path in paths if path.is_relative_to(source)]
        try:
            return with_split_lists(replace(listing, files=files), source, options, (), fetch)
        except _Refusal as error:
            address = f"{remote.address}/{error.path.relative_to(top).as_posix()}"
            problem = error.problem.replace(str(top), remote.address)
            raise _Refusal(error.path, problem, listing.rows, address) from None


def with_split_lists(
    listing: Listing, source: Path, options: ReadOptions, named: Collection[Path], fetch: _Fetch = lambda *_: None
) -> Listing:
    """Fill `list_split`. The rows must already have their other claims. `named` is every source of this corpus."""
    rows = listing.rows.with_row_index("row").with_columns(own=OWN_SPLIT)
    is_decided = "split" in options.columns and not rows["split"].null_count()
    own = {split and split_name(split) for split in rows["own"].unique()}
    if is_decided or "split" in options.ignored or own <= {TEST}:
        return listing
    root = source if source.is_dir() else source.parent
    claims: dict[str, pl.DataFrame] = {}
    unmatched: dict[str, list[str]] = {}
    for name in _names_of_lists(listing, source, named):
        path = Path(os.path.normpath(root / name))
        fetch(path, _OPENING_BYTES)
        if not _may_name_splits(root, name):
            continue
        if name.lower().endswith(_SAVED_OBJECTS):
            problem = "Python objects and NumPy arrays are never loaded. Replace the file with a CSV file"
            raise _Refusal(path, problem, rows)
        fetch(path, None)
        try:
            claims[name], unmatched[name] = _claims_of(name, root, rows, options)
        except _Unclear as error:
            raise _Refusal(path, str(error), rows) from None
    # If no held-out clips are known at all, a list that matches nothing has probably been misunderstood.
    knows_held_out = own - {None, TRAIN} or any(_split_of_list(name) and not unmatched[name] for name in claims)
    for name, entries in unmatched.items():
        if entries and claims[name].is_empty() and (None in own or not knows_held_out):
            problem = f"its lines, such as {name_some(entries, 3)}, match no id, file or speaker in the source"
            raise _Refusal(root / name, problem, rows)
        if entries and claims[name].height:
            message = (
                f"No row of the source matches {counted(len(entries), 'line')} of {name}: {name_some(entries, 3)}. "
                "If such a line has a spelling mistake, its clips are not held out."
            )
            remedy = f"Spell each line as it is in the source, or delete it. {THEN_BUILD}"
            listing = listing.noting("other_lists", len(entries), message, remedy)
    used = {name: frame for name, frame in claims.items() if frame.height}
    return _with_claims(listing, used, options) if used else listing


def _with_claims(listing: Listing, claims: dict[str, pl.DataFrame], options: ReadOptions) -> Listing:
    said = pl.concat(claims.values())
    rank = held_out_rank(pl.col("split").replace({name: split_name(name) for name in said["split"].unique()}))
    said = said.sort(rank == 0, "by_speaker", -rank, "split").unique("row", keep="first")
    splits = pl.repeat(None, listing.rows.height, dtype=pl.String, eager=True).scatter(said["row"], said["split"])
    is_open = pl.col("split").is_null() | ("split" not in options.columns)
    names = name_some(claims, 3)
    readings = [replace(each, splits=" and ".join(filter(None, [each.splits, names]))) for each in listing.readings]
    return replace(listing.with_columns(list_split=pl.when(is_open).then(splits)), readings=tuple(readings))


def _names_of_lists(listing: Listing, source: Path, named: Collection[Path]) -> list[str]:
    """The files that may name splits, relative to the source's folder. A source's own lists are not among them."""
    root = source if source.is_dir() else source.parent
    files = list(listing.files or _files_near(root))
    read = set(listing.rows["source_file"].unique())
    if build := StoredBuild.find(root):
        read |= build.files.keys() - build.manifests.keys()
    elif root == source or _FOLDER_OF_LISTS.fullmatch(root.name):
        above = [
            name for name in _files_near(root.parent, root.name) if _split_of_list(name) or _is_named_as_list(name)
        ]
        files += [f"../{name}" for name in above]
    names = [name for name in files if not is_audio_name(name) and name not in read]
    if not names:
        return []
    # A file that is named for a recording is about that recording, even if it is called `test_001.txt`.
    recordings = {id_of(name) for name in files if is_audio_name(name)}
    names = [name for name in names if name.rpartition("/")[2].partition(".")[0] not in recordings]
    kinds = Counter(map(_depth_and_suffix, names))
    # The other files in a split's folder that was read, such as `test/wav.scp`, are about that folder's rows.
    read_folders = {part for folder in {name.rpartition("/")[0] for name in read} for part in folder.split("/")}
    found = []
    for name in names:
        base = name.rpartition("/")[2]
        is_one_of_many = kinds[_depth_and_suffix(name)] > _MOST_LISTS_ALIKE
        if _NEVER_A_LIST.fullmatch(base) or (is_one_of_many and not (is_shard(name) or _is_named_as_list(name, False))):
            continue
        is_in_read_split = split_of_folders([part for part in name.split("/")[:-1] if part in read_folders])
        is_read = is_in_read_split or Path(os.path.normpath(root / name)) in named
        if not (is_read or (base.endswith(".gz") and root == source)):
            found.append(name)
    return found


def _files_near(folder: Path, skipped: str = "") -> Iterator[str]:
    """The files in the folder, and in subfolders such as `splits/`. The folders of audio are not searched."""
    _, subfolders, names = next(os.walk(folder), ("", [], []))
    yield from sorted(name for name in names if not name.startswith((".", "~$")))
    for name in sorted(subfolders):
        if name != skipped and (_FOLDER_OF_LISTS.fullmatch(name) or (split_of_name(name) and not skipped)):
            with suppress(InputError):
                if not StoredBuild.find(folder / name):
                    yield from (f"{name}/{file}" for file in files_under(folder / name))


def _depth_and_suffix(name: str) -> tuple[int, str]:
    return name.count("/"), name.rpartition("/")[2].partition(".")[2]


def _split_of_list(name: str) -> str | None:
    *folders, base = name.split("/")
    return split_in(_WHAT_IS_LISTED.sub("", base)) or split_in(base) or split_of_folders(folders)


def _is_named_as_list(name: str, may_have_number: bool = True) -> bool:
    """Whether the name clearly means a list of splits. `test_ids.txt` does, and `test_scores.txt` does not."""
    stem = name.rpartition("/")[2].partition(".")[0]
    is_named = split_of_name(_WHAT_IS_LISTED.sub("", stem)) or _NAME_OF_SPLITS.search(stem)
    return bool(is_named) and (may_have_number or not re.search(r"\d", stem))


def _may_name_splits(root: Path, name: str) -> bool:
    """Decided from the file's name and its first lines, so that large lists of other things are not read."""
    split = _split_of_list(name)
    is_for_train = split and split_name(split) == TRAIN
    if name.lower().endswith(_SAVED_OBJECTS):
        return _is_a_saved_list(root / name, name)
    if name.lower().endswith((".parquet", ".gz")):
        is_named = bool(split or _NAME_OF_SPLITS.search(name))
        return not is_for_train if is_named else is_shard(name) and _has_split_words(root / name)
    opening = ""
    with suppress(InputError):
        opening = read_text(root / name, _OPENING_BYTES) if (root / name).is_file() else ""
    if is_for_train:
        # A list of training clips with their transcripts holds nothing out, and may be very large.
        headers = re.split(r'[\t,;|":]', opening.partition("\n")[0])
        return "text" not in match_columns(headers, FIELDS) or "split" in match_columns(headers, FIELDS)
    if split or _NAME_OF_SPLITS.search(name) or name.lower().endswith(WORKBOOK_SUFFIXES):
        return True
    return name.lower().endswith((*LIST_SUFFIXES, ".txt", ".lst", ".list", ".tab")) and bool(
        _SPLIT_WORD.search(opening)
    )


def _is_a_saved_list(path: Path, name: str) -> bool:
    """`test_ids.pkl` is one. `test_features.pkl` is not, and nor is an array of floats."""
    is_named = _is_named_as_list(name) or split_in(path.stem) or _WHAT_IS_LISTED.fullmatch(path.stem)
    if not is_named or not (_split_of_list(name) or _is_named_as_list(name)) or _NAME_OF_OTHER_DATA.search(path.stem):
        return False
    return path.is_file() and not _ARRAY_OF_FLOATS.match(read_bytes(path, _OPENING_BYTES))


def _has_split_words(path: Path) -> bool:
    """For a parquet table. A shard of audio is a source of its own, and not a list."""
    if holds_audio(str(path), ReadOptions()):
        return False
    with suppress(pl.exceptions.PolarsError, OSError):
        opening = pl.read_parquet(path, n_rows=_OPENING_ROWS, glob=False)
        return bool(_SPLIT_WORD.search(str(opening.to_dict(as_series=False))))
    return False


def _claims_of(name: str, root: Path, rows: pl.DataFrame, options: ReadOptions) -> tuple[pl.DataFrame, list[str]]:
    """The split that the list gives to each row that it names, and its entries that name nothing."""
    path = Path(os.path.normpath(root / name))
    split = _split_of_list(name)
    nothing: tuple[pl.DataFrame, list[str]] = pl.DataFrame(schema=_CLAIMS), []
    try:
        entries = _Entries([], [split], has_text=True) if path.suffix == ".gz" else _read_entries(path, split, options)
    except _Unclear:
        raise
    except InputError as error:
        if _is_named_as_list(name) and name.lower().endswith((*LIST_SUFFIXES, *WORKBOOK_SUFFIXES, ".txt")):
            raise _Unclear(f"it cannot be read ({error})") from None
        return nothing
    if entries.has_text and any(entries.splits):
        for each in (options, ReadOptions()):
            with suppress(InputError):
                return _shared_rows(read_source(path, each).rows, split, rows, path), []
    values, matches = _best_column(entries, rows, path) if any(entries.splits) else ([], [])
    said = [(row, each, False) for each, found in zip(entries.splits, matches, strict=False) if each for row in found]
    claims = pl.DataFrame(said, schema=_CLAIMS, orient="row")
    is_among_splits = re.fullmatch(r"(?i)splits?", path.parent.name) and path.stem.lower() not in ("all", "full")
    is_plain_list = entries.lines and (split_in(path.name) or is_among_splits)
    # A table of results may have a column of splits too, and a full list may be another corpus.
    is_table_of_splits = entries.has_split_column and not (entries.has_text or _NAME_OF_OTHER_DATA.search(path.stem))
    # Lines of two or three words, such as `Amina Otieno`, may be speakers' names.
    is_prose = entries.lines and entries.has_text and not all(map(_FULL_NAME.fullmatch, entries.lines))
    if not (_is_named_as_list(name) or is_plain_list or is_table_of_splits) or is_prose:
        return claims, []
    _refuse_unused_names(entries, claims, rows, path)
    is_held_out = {each: split_name(each) != TRAIN for each in set(entries.splits) if each}
    listed = zip(values, entries.splits, matches, strict=False)
    unmatched = [value for value, each, found in listed if value and each and is_held_out[each] and not found]
    if entries.lines and not _NAME_OF_SPEAKERS.search(path.name):
        if entries.has_split_column:
            unmatched = [value.split()[0] for value in unmatched if value.strip()]
        is_certain = _is_named_as_list(name)
        unmatched = _names_among(unmatched, rows) if is_certain else list(filter(_looks_like_id, unmatched))
    # A held-out clip that is on disk, and not in the source, needs nothing.
    unmatched = [value for value, file in zip(unmatched, locate(unmatched, root), strict=True) if not file]
    # A list in the folder above may belong to another corpus.
    return claims, [] if claims.is_empty() and name.startswith("../") else unmatched


def _looks_like_id(value: str) -> bool:
    return is_audio_name(value) or bool(re.fullmatch(r"(?!-?\d*\.\d+$)\S*[\d_]\S*", value))


def _names_among(values: Sequence[str], rows: pl.DataFrame) -> list[str]:
    """Ids, and plain words too, unless most of those are in the transcripts, as they are in a list of words."""
    words = {value for value in values if not _looks_like_id(value) and any(map(str.isalpha, value))}
    if words:
        spoken = set(rows["raw_text"].str.to_lowercase().str.extract_all(r"\w+(?:['-]\w+)*").explode().unique())
        in_transcripts = sum(spoken.issuperset(each.lower().split()) for each in words)
        words = set() if in_transcripts > len(words) / 2 else words
    return [value for value in values if value in words or _looks_like_id(value)]


def _refuse_unused_names(entries: _Entries, claims: pl.DataFrame, rows: pl.DataFrame, path: Path) -> None:
    """Refuse a list that names clips in a form that was not understood, such as in sections or several to a line."""
    tokens = sorted({token for line in entries.lines for token in _TOKEN.findall(line)})
    if claims.height:
        tokens = [token for token in tokens if _looks_like_id(token) and not token.isdigit()]
        tokens = sorted(set(tokens).difference(entries.columns[0][0]))
    used = set(claims["row"])
    for field in ("id", "audio", "speaker")[: 2 if claims.height else 3] if tokens else ():
        for token, found in zip(tokens, _match(tokens, field, rows, path), strict=True):
            if found and used.isdisjoint(found):
                raise _Unclear(f"the split of {token} is not clear")


def _read_entries(path: Path, split: str | None, options: ReadOptions) -> _Entries:
    if path.suffix.lower() == ".json" and (pairs := _json_pairs(path, split)):
        return _Entries([([value for value, _ in pairs], _fields_of(path))], [each for _, each in pairs])
    fields = fields_with(options.columns)
    for key in ("audio", "id", "speaker"):
        with suppress(NoHeader):
            table = read_table(path, {name: [*fields[name], *FIELDS[name]] for name in FIELDS}, [key])
            # A later line is only the header if the lines above it are titles.
            if table.is_json or table.lines.is_empty() or table.lines[0] <= 2 or table.frame.width > 1:
                break
    else:
        return _Entries([], []) if is_shard(path.name) else _entries_of_lines(path, split)
    keys: list[str] = [key for key in ("audio", "id") if key in table.columns] or ["speaker"]
    as_fields = {"audio": ("audio", "id"), "id": _fields_of(path)[:2], "speaker": ("speaker",)}
    columns = [(table.field(key).fill_null("").to_list(), as_fields[key]) for key in keys]
    others = table.frame.drop(table.columns[key] for key in {*keys, "text"} & table.columns.keys())
    try:
        splits = _splits_in(others, split, table.frame.height)
    except InputError as error:
        raise _Unclear(str(error)) from None
    if not any(splits) and _is_named_as_list(path.name):
        return _Entries([], [], columns[0][0])
    return _Entries(columns, splits, has_text="text" in table.columns, has_split_column=not split and any(splits))


def _fields_of(path: Path) -> tuple[str, ...]:
    return ("speaker",) if _NAME_OF_SPEAKERS.search(path.name) else ("id", "audio", "speaker")


def _splits_in(frame: pl.DataFrame, split: str | None, height: int) -> list[str | None]:
    """Each line's split: from a column of splits, unless the file's own name is a held-out split."""
    columns = [flag_as_split(values.cast(pl.String)) for values in frame]
    columns = [values for values in columns if values.name.lower() == "split" or kind_of(values) == "split"]
    if not columns or (split and split_name(split) != TRAIN):
        return [split] * height
    if len({tuple(values[1:] if values.name.isdigit() else values) for values in columns}) > 1:
        raise InputError(f"the columns {name_some(values.name for values in columns)} give different splits")
    return [split if (value or "").lower() in NOT_GIVEN else value for value in columns[0]]


def _entries_of_lines(path: Path, split: str | None) -> _Entries:
    lines = [line.strip() for line in read_lines(path)[0]]
    lines = [line for line in lines if _TOKEN.search(line) and not line.startswith("#")]
    if len(lines) == 1 and all(map(_looks_like_id, tokens := _TOKEN.findall(lines[0]))):
        lines = tokens
    cells = [[cell.strip("\"' ") for cell in re.split(r"[\t,;|]", line)] for line in lines]
    words = [_TOKEN.findall(line) for line in lines]
    columns = {
        tuple(parts[place] if place < len(parts) else "" for parts in table): None
        for table, most in ((cells, _MOST_COLUMNS), (words, 2))
        for place in range(min(most, max(map(len, table), default=0)))
    }
    frame = pl.DataFrame([pl.Series(str(at), each, pl.String).replace("", None) for at, each in enumerate(columns)])
    prose = [line for line in lines if _TWO_WORDS.search(line) and not is_audio_name(line)]
    has_text = len(prose) > len(lines) / 2 and not (_NAME_OF_SPEAKERS.search(path.name) and len(prose[0]) < 40)
    # A column of speakers beside a column of clips does not hold out those speakers' other clips.
    fields = _fields_of(path)
    firsts = [tuple(parts[0] for parts in table) for table in (cells, words)]
    keyed = [(values, fields if values in firsts else fields[:2]) for values in columns]
    splits = _splits_in(frame, split, len(lines)) if frame.width > 1 else [split] * len(lines)
    return _Entries(keyed, splits, lines, has_text, has_split_column=not split and any(splits))


def _json_pairs(path: Path, split: str | None) -> list[tuple[str, str]]:
    """The names and splits in `{"test": [NAME]}`, `{NAME: "test"}` or `[NAME]`, at any depth."""

    def pairs(value: object, split: str | None) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                if isinstance(inner, str) and split_of_name(inner) and not match_columns([key], FIELDS):
                    yield from [(key, inner)] * (key != "name")
                else:
                    yield from pairs(inner, _split_of_list(key) or split)
        elif isinstance(value, list) and split:
            for inner in value:
                if isinstance(inner, dict) and (keys := match_columns(list(inner), FIELDS)):
                    inner = inner.get(keys.get("audio") or keys.get("id") or keys.get("speaker"))
                if isinstance(inner, str):
                    yield inner, split

    with suppress(ValueError, RecursionError):
        value = json.loads(read_text(path), parse_int=str, parse_float=str)
        is_table = isinstance(value, list) and any(isinstance(each, dict) for each in value)
        return [] if is_table else list(pairs(value, split))
    return []


def _best_column(entries: _Entries, rows: pl.DataFrame, path: Path) -> tuple[Sequence[str], _Matches]:
    """The column that names the most rows, and the rows that each of its values names."""
    columns = entries.columns
    if not entries.lines and len(columns) > 1 and not rows["span_start"].count():
        # Each list may number its own rows, so its files are more certain than its ids.
        files = columns[0][0]
        if any(_match(files, "audio", rows, path)) or any(locate(files, path.parent, path.stem)):
            columns = columns[:1]
    readings = [(values, field, _match(values, field, rows, path)) for values, fields in columns for field in fields]
    if entries.has_text and entries.lines:
        readings = [(values, field, _outside_prose(values, found, entries, rows)) for values, field, found in readings]
    most = max((sum(map(bool, found)) for *_, found in readings), default=0)
    if not most:
        return (columns[0][0], [[] for _ in entries.splits]) if columns else ([], [])
    best = [(values, field, found) for values, field, found in readings if sum(map(bool, found)) == most]
    # Under the header `id` or `path`, that field comes first. A clip's id is more exact than its long recording.
    has_header = not entries.lines and len(columns[0][1]) < 3
    best = [each for each in best if not has_header or each is next(one for one in best if one[0] is each[0])]
    values, field, matches = min(best, key=lambda each: sum(map(len, each[2])))
    for _, other, found in best:
        pairs = [(set(ours), set(theirs)) for ours, theirs in zip(matches, found, strict=True)]
        if not all(ours == theirs if other == "speaker" else ours <= theirs for ours, theirs in pairs):
            raise _Unclear(f"its lines match some rows by their {field} and other rows by their {other}")
    if field != "speaker":
        _refuse_shared_names(values, matches, rows)
    return values, matches


def _refuse_shared_names(values: Sequence[str], matches: _Matches, rows: pl.DataFrame) -> None:
    files = rows.select(_OWN_FILE).to_series()
    for value, found in zip(values, matches, strict=True):
        if len(found) > 1 and len(meant := files.gather(found).drop_nulls().unique().sort()) > 1:
            raise _Unclear(f"{value} may be any of {name_some(meant, 3)}")


def _outside_prose(values: Sequence[str], matches: _Matches, entries: _Entries, rows: pl.DataFrame) -> _Matches:
    """A sentence may start with a number or a name that is also an id. It counts only if it is that row's text."""
    texts = rows["raw_text"].fill_null("\n")
    return [
        [row for row in found if value == line or (_looks_like_id(value) and not value.isdigit()) or texts[row] in line]
        for value, line, found in zip(values, entries.lines, matches, strict=True)
    ]


def _match(values: Sequence[str], field: str, rows: pl.DataFrame, path: Path) -> _Matches:
    """The rows that each value names as their `id`, `audio` or `speaker`."""
    known = rows.select("row", "own", file=pl.coalesce(_OWN_FILE, "listed_path", pl.lit("")), name=pl.col("id"))
    names = pl.Series(values, dtype=pl.String)
    if field == "audio":
        known = known.with_columns(name=file_stem(pl.col("file")))
        names = pl.Series(map(id_of, values), dtype=pl.String)
    elif field == "speaker":
        known = known.with_columns(name=speaker_keys(rows["speaker"]))
    wanted = _spellings(names)
    known = known.with_columns(_spellings(known["name"])).join(wanted, on="loose", how="semi")
    by_name = defaultdict(list)
    for row, own, audio, _, exact, loose in known.iter_rows():
        by_name[loose].append((row, own, audio, exact))
    matches = []
    for value, (exact, loose) in zip(values, wanted.iter_rows(), strict=True):
        found = by_name.get(loose, []) if value else []
        found = [each for each in found if each[3] == exact] or found
        if found and field == "audio":
            nearest = _files_meant(value, {each[2] for each in found}, path)
            found = [each for each in found if each[2] in nearest]
        if len(found) > 1 and field != "speaker" and (split := _split_of_list(path.name)):
            # Each split may number its clips from 1.
            found = [each for each in found if each[1] and split_name(each[1]) == split_name(split)] or found
        matches.append([each[0] for each in found])
    return matches


def _spellings(names: pl.Series) -> pl.DataFrame:
    """Each name without its letter case, and also as a spreadsheet would save it: `007` and `7.0` as `7`."""
    exact = names.str.strip_chars().str.normalize("NFC").str.to_lowercase()
    return pl.DataFrame({"exact": exact, "loose": exact.str.replace(r"^0*(\d+)(?:\.0+)?$", "$1")})


def _files_meant(value: str, files: Collection[str], path: Path) -> Collection[str]:
    """Of the rows' files that have this name, those whose folders agree best with the listed path."""
    value = value.replace("\\", "/")
    for folder in (path.parent, path.parent / path.stem):
        if os.path.isfile(exact := os.path.normpath(f"{folder}/{value}")):  # noqa: PTH113 - Path raises on long names
            return [exact] if exact in files else [file for file in files if _may_be_a_copy(file, exact)]
    listed = _folders(value)
    split = split_of_folders(listed[:2][::-1])
    depths = {
        file: len(list(takewhile(bool, map(eq, listed, _folders(file)))))
        for file in files
        if not split or split_name(split_of_folders(_folders(file)[:2][::-1]) or split) == split_name(split)
    }
    return [file for file, depth in depths.items() if depth == max(depths.values())]


def _folders(file: str) -> list[str]:
    """Innermost first."""
    return unicodedata.normalize("NFC", file).lower().replace("\\", "/").split("/")[-2::-1]


def _may_be_a_copy(file: str, other: str) -> bool:
    """Whether two files of one name may be one recording. A clip inside a shard cannot be compared, and so may be."""
    try:
        is_converted = PurePosixPath(file).stem == PurePosixPath(other).stem and _folders(file) == _folders(other)
        return is_converted or filecmp.cmp(file, other, shallow=False)
    except OSError:
        return True


def _shared_rows(listed: pl.DataFrame, split: str | None, rows: pl.DataFrame, path: Path) -> pl.DataFrame:
    """The rows that a list with its own transcripts holds out: by their audio, or by their id and text together."""
    is_named = bool(split) and split_name(split or "") != TRAIN
    listed = listed.with_columns(split=pl.lit(split) if is_named else pl.col("split"))
    given = [name for name in listed["split"].drop_nulls().unique() if name.lower() not in NOT_GIVEN]
    listed = listed.filter(pl.col("split").is_in([name for name in given if split_name(name) != TRAIN]))
    start, end = pl.col("span_start").fill_null(0), pl.col("span_end").fill_null(float("inf"))
    keys = {"file": _OWN_FILE, "start": start, "end": end, "id": pl.col("id"), "text": pl.col("raw_text")}
    ours = rows.select("row", "own", speaker_keys(rows["speaker"]), **keys)
    theirs = listed.select("split", speaker_keys(listed["speaker"]), **keys)
    # Neighbouring spans often overlap a little, so half of the shorter one must be shared.
    overlap = pl.min_horizontal("end", "end_right") - pl.max_horizontal("start", "start_right")
    shorter = pl.min_horizontal(pl.col("end") - pl.col("start"), pl.col("end_right") - pl.col("start_right"))
    same_audio = ours.join(theirs, on="file").filter(overlap >= shorter / 2)
    alike = ours.join(theirs, on=["id", "text"]).filter((pl.col("speaker") == pl.col("speaker_right")).fill_null(True))
    alike = alike.filter(pl.col("file").ne_missing(pl.col("file_right")) | pl.col("file").is_null())
    # In a corpus of single words, `train/1.wav` and `test/1.wav` may have one id and one text.
    files = alike.select("own", "file", "file_right").iter_rows()
    alike = alike.filter(pl.Series([not all(each) or _may_be_a_copy(*each[1:]) for each in files], dtype=pl.Boolean))
    claims = [each.select("row", "split", by_speaker=False) for each in (same_audio, alike)]
    # Common Voice leaves most clips of a held-out speaker out of every split.
    if "up_votes" in listed or listed["id"].str.starts_with("common_voice").any() or is_common_voice(path):
        others = ours.filter(pl.col("own").is_null()).join(theirs.select("speaker", "split").unique(), on="speaker")
        claims.append(others.select("row", "split", by_speaker=True))
    return pl.concat(claims)
