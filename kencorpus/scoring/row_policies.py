"""Which label policy the rows of each language are scored under."""

from collections.abc import Mapping

from kencorpus import normalizers
from kencorpus.errors import InputError, name_some
from kencorpus.languages import language_name
from kencorpus.ledgers.record import BUILD_FILE, POLICY_FILE
from kencorpus.normalizers import Policy, standard_policy
from kencorpus.normalizers.released import released_name
from kencorpus.policies import Policies, PolicySpec
from kencorpus.schema import UNKNOWN_LANGUAGE
from kencorpus.scoring.origin import Origin
from kencorpus.scoring.pairs import Pairs


def row_policies(pairs: Pairs, spec: PolicySpec | None, origin: Origin | None) -> Policies:
    """For each language: the policy that is named, or else that which labelled its rows, or else the generic one."""
    present = pairs.table["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort().to_list()
    named: Mapping[str, Policy] = {}
    if isinstance(spec, Mapping):
        named = {language_name(language): normalizers.policy(policy) for language, policy in spec.items()}
        if absent := [language for language in named if language not in present]:
            raise InputError(f"A policy is named for {absent[0]}, but the languages here are: {name_some(present)}.")
    elif spec is not None:
        policy = normalizers.policy(spec)
        # As in a build, a policy that was written for one of its languages leaves the others their own.
        is_for_one = policy.language in present and len(pairs.label_policies) > 1
        named = dict.fromkeys([str(policy.language)] if is_for_one else present, policy)
    return Policies({name: named.get(name) or _own_policy(pairs, name, origin) for name in present})


def _own_policy(pairs: Pairs, language: str, origin: Origin | None) -> Policy:
    if not pairs.label_policies:
        return standard_policy(None)
    is_own = pairs.table["language"].fill_null(UNKNOWN_LANGUAGE) == language
    names = pairs.table["label_policy"].filter(is_own).unique().sort()
    if len(names) > 1 or names.has_nulls():
        raise InputError(
            f"Rows of {pairs.references} are under different policies ({name_some(names.fill_null('none recorded'))}) "
            "that no language column tells apart. Name one with --policy."
        )
    policy = _policy_called(names.item(), language, pairs)
    if origin and policy.fingerprint not in origin.policy_fingerprints:
        raise InputError(
            f"{pairs.references} was labelled by a policy with the fingerprint "
            f"{' or '.join(origin.policy_fingerprints)}, as {BUILD_FILE} records, but {policy.name} now has "
            f"{policy.fingerprint}. Restore its file, or name a policy with --policy."
        )
    return policy


def _policy_called(name: str, language: str, pairs: Pairs) -> Policy:
    # A shipped name can mean only the shipped policy. The name is data, and is never opened as a path.
    if shipped := released_name(name):
        return normalizers.policy(shipped)
    one_of_several = Policies().file_of(language)
    for file_name in (one_of_several, POLICY_FILE):
        file = pairs.file and pairs.file.parent / file_name
        if file and file.is_file() and (policy := normalizers.policy(file)).name == name:
            return policy
    raise InputError(
        f"The labels of {pairs.references} are under the policy '{name}', which is not shipped and is not in a "
        f"{POLICY_FILE} beside them. Put that file there, or name it with --policy."
    )
