"""The bodies of the page's requests."""

from typing import Annotated

from pydantic import BaseModel, Field

_Number = Annotated[int, Field(ge=0, lt=2**62)]
_Key = Annotated[str, Field(min_length=1, max_length=100)]


class Login(BaseModel):
    token: str


class FromPerson(BaseModel):
    person: str = Field(min_length=1, max_length=100)
    run: str | None = None
    """The key of the run that the page shows, once it knows that."""


class Pulse(FromPerson):
    held: list[str] = Field(default=[], max_length=500)
    renew: bool = False
    replaced_after: _Number | None = None
    checked_after: _Number | None = None
    """The numbers of the last answers about which the person has been told. See `notices`."""


class Take(FromPerson):
    count: int = Field(ge=1, le=100)
    alike: bool = False
    unwanted: list[str] = []


class GiveBack(FromPerson):
    ids: list[str]


class NewAnswer(BaseModel):
    key: _Key
    id: str
    label: str | None = None
    undoes: _Key | None = None
    """The key of an earlier answer. The label that stood before it is then restored, and `label` is not used."""


class Answers(FromPerson):
    answers: list[NewAnswer] = Field(max_length=500)


class Rename(FromPerson):
    old: str
    new: str
    merge: bool = False
