"""Which files of a tree of parquet shards to read, on disk or on the hub."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from kencorpus.errors import InputError, counted, name_some
from kencorpus.sources.anv import is_side_file, join_side_files
from kencorpus.sources.languages import languages_of_paths
from kencorpus.sources.listing import Listing, ReadOptions, combine
from kencorpus.sources.shards import read_shard
from kencorpus.sources.walk import files_under
from kencorpus.tables.language_names import is_code, language_in

_ONE_OF_SEVERAL = re.compile(r"(.*)-\d{5}-of-(\d{5})\b")
_MOST_SHARDS_PREVIEWED = 24


def is_shard(name: str) -> bool:
    return name.lower().endswith(".parquet")


@dataclass(frozen=True)
class Choice:
    """The shards and the ANV CSV files to read, and what was passed over."""

    shards: list[str]
    side_files: list[str]
    in_language: list[str]
    other_languages: Counter[str]

    def account(self, listing: Listing) -> Listing:
        count = self.other_languages.total()
        message = (
            f"{counted(count, 'shard')} of other languages went unread: {name_some(sorted(self.other_languages))}."
        )
        listing = _noting_missing_shards(listing.noting("other_languages", count, message), self.in_language)
        unopened = len(self.in_language) - len(self.shards)
        message = f"Only {len(self.shards):,} of the {len(self.in_language):,} shards were opened, and no CSV file."
        return listing.noting("shards_sampled", unopened, message)


def choose_files(source: object, files: list[str], options: ReadOptions) -> Choice:
    wanted = () if "language" in options.ignored else options.languages
    languages = languages_of_paths(list(filter(is_shard, files)), wanted, may_be_codes=True) if wanted else {}
    # A folder that only lies beside a language is opened, since its rows may say what they are.
    certain = {language for language in languages.values() if language_in(language) or is_code(language)}
    others = {name: language for name, language in languages.items() if language in certain.difference(wanted)}
    if not (shards := [name for name in files if is_shard(name) and name not in others]):
        raise InputError(
            f"{source} has no {' or '.join(wanted)} shards, only {name_some(sorted(set(others.values())), 10)}. "
            "Check --language. If its folders are not languages, add --column language=."
        )
    # Each CSV file lies beside the folder of its shards.
    beside_others = {name.rpartition("audios/")[0] for name in others} - {
        name.rpartition("audios/")[0] for name in shards
    }
    side_files = [name for name in files if is_side_file(name) and name.rpartition("files/")[0] not in beside_others]
    choice = Choice(shards, side_files, shards, Counter(others.values()))
    if not options.is_preview or len(shards) <= _MOST_SHARDS_PREVIEWED:
        return choice
    first_of_each = {re.sub(r"\d+", "", name): name for name in reversed(shards)}
    return replace(choice, shards=sorted(first_of_each.values())[:_MOST_SHARDS_PREVIEWED], side_files=[])


def read_shard_tree(root: Path, files: list[str], options: ReadOptions) -> Listing:
    choice = choose_files(root, files, options)
    side_files = {name: root / name for name in choice.side_files}
    # Someone who names `audios/`, or a shard in it, has the CSVs next door.
    if root.name == "audios" and choice.shards == choice.in_language and (beside := root.parent / "files").is_dir():
        side_files |= {f"../files/{name}": beside / name for name in files_under(beside) if is_side_file(name)}
    listing = combine([read_shard(name, str(root / name), options) for name in choice.shards])
    return choice.account(join_side_files(listing, side_files, options))


def _noting_missing_shards(listing: Listing, names: Collection[str]) -> Listing:
    """Shards named as on the hub say how many there should be."""
    series = Counter((found[1], int(found[2])) for name in names if (found := _ONE_OF_SEVERAL.match(name)))
    short = {
        f"{count} of {total} for {start}": total - count for (start, total), count in series.items() if count < total
    }
    message, remedy = f"Some shards are not here: there are {name_some(short)}.", "Download the rest to include them."
    return listing.noting("missing_shards", sum(short.values()), message, remedy)
