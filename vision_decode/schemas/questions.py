"""A field as one plain question.

Asked for JSON, a small model writes `true`, the first option or the field's description, whatever
the image shows. Asked one plain question, it looks. `owner` is the noun of the thing that a
question is about, and is empty for the whole image.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from vision_decode.schemas.english import is_adjective, is_plural, last_word, singular, with_article, word_set
from vision_decode.schemas.instructions import BRIEFLY, listing, question_about
from vision_decode.schemas.things import is_group, thing_called

_WORN = word_set(
    "hat hardhat helmet cap hood vest jacket coat shirt suit dress skirt uniform apron overalls coverall trousers "
    "pants jeans shorts glove boot shoe sneaker glasses sunglasses eyeglasses goggles mask respirator shield harness "
    "belt seatbelt tie scarf watch backpack necklace earring headphone earmuff hairnet gown lanyard ppe clothing gear "
    "protection headwear eyewear footwear vis hivis viz sweater hoodie"
)
ON_THE_HEAD = " on their head"
TRANSCRIBE = "Transcribe the text."
_HEADWEAR = word_set("hat helmet cap hood hairnet headwear")
_VERBS = {
    "wear": "wearing",
    "hold": "holding",
    "carry": "carrying",
    "carrie": "carrying",
    "ride": "riding",
    "use": "using",
}
_VERB = re.compile(rf"(?:(?P<stem>{'|'.join(_VERBS)})s?|(?P<participle>{'|'.join(_VERBS.values())}))")
_DOES = re.compile(rf"(?:is |are )?{_VERB.pattern} (?P<rest>.+)")
_HAS = re.compile(
    r"(?:has|have|with|contains?|includes?|shows?|(?:is|are) there|there (?:is|are)|any) (?:any )?(?P<after>.+?)"
    r"(?: on| present| visible)?|(?:is |are )?(?P<before>.+?)(?: is| are)? (?:present|visible|detected|found|worn)"
)
_NEGATION = re.compile(r"\b(?:no|not|without|missing|lacks|absent)\b")
_LEAD = re.compile(
    r"^(?:.{0,40}?\bwhether(?: or not)?|(?:set to |is )?(?:true|yes),? (?:only )?(?:if|when)|(?:\w+ )?if) ", re.I
)
_TAIL = re.compile(r"[,;]? (?:(?:and |or )?(?:false|no) otherwise|otherwise|else|or not)\b.*|[.;](?: .*|$)", re.I)
_CLAUSE = re.compile(
    r"(?P<who>there|it|they|he|she|(?:the|this|an?|any) .+?|(?:some|any)(?:one|body)|\w+) "
    r"(?P<verb>is|are|was|were|can|has|have|wears?|holds?|carries|contains|shows|appears|looks) (?P<rest>.+)",
    re.I,
)
_WRITTEN_OUT = word_set("description caption summary alt")
_FORM_WORDS = {"email": word_set("email mail"), "uri": word_set("url uri link website")}
_QUESTION = re.compile(r"[^?]*\?")


@dataclass(frozen=True)
class Topic:
    """What a field is about."""

    words: str  # of its name
    note: str = ""  # its description
    group: str = ""  # the names of the records around it that are no things of their own

    @property
    def own_question(self) -> str:
        asked = _QUESTION.match(self.note)
        return asked[0] if asked else ""

    @property
    def whole(self) -> str:
        return f"{self.group} {self.words}".strip()


@lru_cache(1024)
def whether(topic: Topic, owner: str) -> tuple[str, bool]:
    """A yes-or-no question, and the value that yes stands for. The model overlooks a `not`, so none is asked."""
    if topic.own_question:
        return topic.own_question, True
    note = _TAIL.sub("", _LEAD.sub("", topic.note))
    if clause := _CLAUSE.fullmatch(note):
        who, verb, rest = clause.group("who", "verb", "rest")
        who = who[0].lower() + who[1:] if who.lower() not in ("they", "he", "she") else f"the {owner or 'person'}"
        affirmed = re.sub(r"^(?:not|no) ", "", rest, flags=re.I)
        if who.startswith(("the ", "this ")) and thing_called(who.partition(" ")[2]).phrase == owner:
            who = f"the {owner}"
        if verb.lower() in ("is", "are", "was", "were", "can") and not (
            who == f"the {owner}" and _DOES.match(affirmed)
        ):
            verb = "is" if who == f"the {owner}" and verb == "are" else verb
            return f"{verb.capitalize()} {who} {affirmed}?", affirmed == rest
        return _whether_named(f"{verb} {rest}".lower(), who.partition(" ")[2] or who)
    if (named := _CLAUSE.fullmatch(topic.words)) and named["who"] not in ("is", "there", "it"):
        who = owner if thing_called(named["who"]).noun == owner else named["who"]
        if (asked := _whether_named(f"{named['verb']} {named['rest']}", who))[0] and not _HAS.fullmatch(topic.words):
            return asked
    plain = note.lower() if _DOES.fullmatch(note.lower()) or _HAS.fullmatch(note.lower()) else topic.words
    question, value = _whether_named(plain, owner or _group_noun(topic))
    return question or f"Is this true of the image: {note or topic.whole}?", value


def subject_of(question: str) -> str:
    """`dog`, of `Is the dog asleep?`."""
    return named[1] if (named := re.match(r"(?:Is|Are|Does) the (\w+) ", question)) else ""


def is_there(thing: str, owner: str) -> str:
    thing = _spelled_out(thing)
    if not owner:
        return f"{'Are' if is_plural(thing) else 'Is'} there {with_article(thing)} in this image?"
    if owner == "person" and last_word(singular(thing)) in _WORN:
        return _is_doing("person", "wearing", thing)
    return f"Does the {owner} have {with_article(thing)}?"


def applies(option: str, topic: Topic, owner: str) -> str:
    """Whether one option of a list does."""
    words = topic.words.split()
    if verb := next(filter(None, map(_VERB.fullmatch, words)), None):
        return _whether_named(f"{verb[0]} {option}", owner)[0]
    if is_adjective(last_word(option)) or re.match(r"\w+ing (?:a|an|the|on|in|at|with) ", option):
        if words and singular(words[-1]) in ("colour", "color"):
            return f"Is there any {option} {f'on the {owner}' if owner else 'in this image'}?"
        return f"Is {f'the {owner}' if owner else 'it'} {option}{' in this image' * (not owner)}?"
    return is_there(option, owner)


def which(topic: Topic, owner: str, options: list[str]) -> str:
    if topic.own_question or not owner:
        return question_about(topic.own_question or topic.note or topic.whole, options)
    return f"What is the {_of(topic, owner)}{listing(options)}?{BRIEFLY}"


def how_many(things: str, owner: str) -> str:
    return f"How many {things} {f'does the {owner} have' if owner else 'are in this image'}?{BRIEFLY}"


def what(topic: Topic, owner: str, *, form: str = "text", printed: bool = False) -> str:
    if topic.own_question:
        return topic.own_question + BRIEFLY
    if not topic.words:
        return f"What is the {topic.note.rstrip('.').removeprefix('The ')}?{BRIEFLY}" if topic.note else BRIEFLY.strip()
    if not _WRITTEN_OUT.isdisjoint(topic.words.split()) and not (printed or topic.group):
        return f"Describe {f'the {owner}' if owner else 'this image'} in one short sentence."
    moment = form.replace("-", " and ") if form in ("date", "time", "date-time") else ""
    if moment and form not in topic.words.split():
        stem = re.sub(r"\b(?:date|time|datetime|timestamp|at|on)\b", "", topic.words)
        topic = Topic(" ".join([*stem.split(), moment]), topic.note, topic.group)
    if form in _FORM_WORDS and _FORM_WORDS[form].isdisjoint(topic.words.split()):
        topic = Topic(f"{topic.words} {'URL' if form == 'uri' else 'email address'}", topic.note, topic.group)
    note = f" ({topic.note.rstrip('.')})" * bool(topic.note)
    return f"What is the {_of(topic, owner)}{note}{' in this image' * (not (owner or printed))}?{BRIEFLY}"


def is_mentioned(words: str) -> str:
    return f'Does the text contain the word "{words}"?'


def what_are(words: str, owner: str, note: str = "", *, printed: bool = False) -> str:
    if asked := _QUESTION.match(note):
        return asked[0] + BRIEFLY
    if owner or printed:
        return f"What are the {_of(Topic(words), owner)}?{BRIEFLY}"
    return f"What {words} are in this image?{BRIEFLY}"


def _is_doing(owner: str, verb: str, thing: str) -> str:
    """Unless it is told where to look, the model infers a helmet from the motorcycle, or counts one in a hand."""
    on_the_head = verb == "wearing" and last_word(singular(thing)) in _HEADWEAR
    return f"Is the {owner} {verb} {with_article(thing)}{ON_THE_HEAD * on_the_head}?"


def _spelled_out(thing: str) -> str:
    thing = re.sub(r"\bhi(?:gh)?[- ]?vi[sz]$", "hi vis vest", thing.replace("hardhat", "hard hat"))
    return re.sub(r"\bhi(?:gh)?[- ]?vi[sz]\b", "high-visibility", thing)


def _of(topic: Topic, owner: str) -> str:
    return f"{topic.whole.removeprefix(f'{owner} ')} of the {owner}" if owner else topic.whole


def _group_noun(topic: Topic) -> str:
    """`open` in the record `door` is about the door."""
    return "" if not topic.group or is_group(topic.group) else topic.group


def _whether_named(words: str, owner: str) -> tuple[str, bool]:
    """No question where the words are too bare to be about the whole image."""
    words = re.sub(rf"^(?:is )?{re.escape(owner)} (?=\S)|(?:^does | flag$)", "", words) if owner else words
    negation = _NEGATION.search(words)
    affirmed = " ".join(_NEGATION.sub("", words, count=1).split())
    if not negation or affirmed in ("", "is", "has"):
        return _affirmative(words, owner), True
    if negation[0] != "not":  # what is missing is a thing
        affirmed = "has " + re.sub(r"^(?:is|are|has|have) ", "", affirmed) if not _DOES.match(affirmed) else affirmed
    question = _affirmative(affirmed, owner)
    return question, not question


def _affirmative(words: str, owner: str) -> str:
    if does := _DOES.fullmatch(words):
        verb = does["participle"] or _VERBS[does["stem"]]
        return _is_doing(owner or "person", verb, _spelled_out(does["rest"]))
    if has := _HAS.fullmatch(words):
        return is_there(has["after"] or has["before"], "" if owner in ("image", "photo", "picture") else owner)
    rest = re.sub(r"^(?:is|are) ", "", words)
    part, _, state = rest.rpartition(" ")
    if state == "on" and last_word(singular(part)) in _WORN:
        return is_there(part, owner or "person")
    first = rest.partition(" ")[0]
    predicate = (first.endswith("ing") and is_adjective(first)) or first in ("in", "on", "at", "near", "made", "fully")
    if part and is_adjective(state) and not predicate:
        return f"{'Are' if is_plural(part) else 'Is'} the {part} {state}?"
    if not owner or not rest:
        return ""
    if last_word(singular(rest)) in _WORN and owner == "person" and not predicate:
        return is_there(rest, owner)
    if predicate or is_adjective(rest):
        return f"Is the {owner} {rest}?"
    return is_there(rest, owner) if rest == words else f"Is the {owner} {with_article(rest)}?"
