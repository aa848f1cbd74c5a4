"""These patterns say what a column's name suggests about its role."""

import re

from fedgen_app.common.normalize import column_key

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ID_SUFFIX = r"(id|no|nr|num|number|key|code|ref|#)"
_PERSON = (
    r"(patient|pat|pt|subject|subj|participant|person|individual|respondent|customer|client|user"
    r"|member|student|employee|household|animal)"
)
NAMED_AS_PERSON = re.compile(
    rf"(.* )?{_PERSON} ?({_ID_SUFFIX}|name)?\.?|(.* )?(mrn|ssn|uuid|guid|e ?mail( address)?)"
    r"|(first|last|full|family|given|sur) ?name|[ep]?id"
    rf"|(.* )?(address|street|(tele)?phone|mobile|tel)( ?{_ID_SUFFIX})?\.?"
)
# A few of these are categories, and many that are numbered are like people.
_THING = (
    r"(account|device|machine|unit|engine|vehicle|record|stay|case|encounter|admission"
    r"|episode|sample|specimen|session|lot|batch|order)"
)
NAMED_AS_THING = re.compile(rf"(.* )?{_THING}(?P<numbered> ?{_ID_SUFFIX})?\.?")
NAMED_AS_KEY = re.compile(
    r".*[ .:](id|key|identifier)|(row|record|serial) ?(id|no|nr|number)?\.?|key|identifier|id .*"
    r"|unnamed.*|#"
)
NAMED_AS_NUMBERED = re.compile(r"(.*[ .:])?(idx|index|no|nr|number)\.?")
NAMED_AS_CODE = re.compile(r"(.*[ .:])?(zip|zipcode|post ?code|postal|plz|code|icd ?\d*)( ?\d+)?")
NAMED_AS_BARE_PERSON = re.compile(rf"(.* )?{_PERSON}")
# Unlike the others, this one must not match a quantity such as `cost per patient`.
_NAMED_AS_IDENTIFIER = re.compile(
    rf"{NAMED_AS_KEY.pattern}|(.* )?({_PERSON}|{_THING}) ?{_ID_SUFFIX}\.?|(.* )?(mrn|ssn)"
    r"|[ep]?id|idx|index|no\.|nr\.?|patient|subject|participant|respondent"
)


def name_words(name: str) -> str:
    return column_key(_CAMEL_CASE.sub(" ", name))


def is_named_as_identifier(name: str) -> bool:
    """Tell whether its name alone says so, for where the values may not be looked at."""
    return bool(_NAMED_AS_IDENTIFIER.fullmatch(name_words(name)))
