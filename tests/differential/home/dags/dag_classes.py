"""An Airflow DAG of dataclasses, pydantic models and enums, whose annotations are all text."""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import typing
from decimal import Decimal
from typing import ClassVar, Generic, NamedTuple, Protocol, TypedDict, TypeVar

import pydantic
from airflow.sdk import Context
from both_ways import both, by_hand, case, new_dag

dag = new_dag(__name__)
T = TypeVar("T")
LAYERS = {}


class Mode(enum.StrEnum):
    FAST = enum.auto()
    QUICK = "fast"
    EXACT = enum.auto()


class Chip(enum.Enum):
    V5 = (16, "five")
    V6 = (32, "six")

    def __init__(self, memory, word):
        self.memory = memory
        self.word = word

    @property
    def title(self):
        return self.word.title()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
    BOTH = 3


@dataclasses.dataclass(frozen=True, order=True)
class Config:
    rate: float
    mode: Mode = Mode.FAST
    tags: list[str] = dataclasses.field(default_factory=list)
    price: Decimal | None = None
    version: ClassVar[int] = 2


@dataclasses.dataclass(slots=True, kw_only=True)
class Slim:
    n: int
    seed: dataclasses.InitVar[int] = 0

    def __post_init__(self, seed):
        self.n += seed


class Optimizer(pydantic.BaseModel):
    name: str = "adam"
    rate: float = pydantic.Field(gt=0)

    @pydantic.field_validator("name")
    @classmethod
    def lower(cls, name):
        return name.lower()


class Run(pydantic.BaseModel):
    optimizer: Optimizer
    mode: Mode = Mode.EXACT
    parent: Run | None = None


class Pair(NamedTuple):
    left: int
    right: int = 2


class Row(TypedDict):
    price: Decimal


@typing.runtime_checkable
class Sized(Protocol):
    def size(self) -> int: ...


class Box(Generic[T]):
    def __init__(self, items: list[T]):
        self.items = items

    def size(self):
        return self.count

    @functools.cached_property
    def count(self):
        return len(self.items)

    @functools.singledispatchmethod
    def add(self, item):
        return "one"

    @add.register
    def _(self, item: list):
        return "many"


class Layer(abc.ABC):
    def __init_subclass__(cls):
        LAYERS[cls.key] = cls

    @abc.abstractmethod
    def width(self): ...


class Dense(Layer):
    key = "dense"

    def width(self):
        return 4


class Wide(Dense):
    key = "wide"

    def width(self):
        return 2 * super().width()


def train(config: Config, context: Context | None = None) -> Decimal:
    return config.rate


@case(Config(0.1))
def dataclass_as_an_argument(config: Config):
    changed = dataclasses.replace(config, tags=["a"])
    return [dataclasses.asdict(changed)["tags"], config == Config(0.1), config < Config(0.2), repr(changed)]


@case()
def dataclass_fields():
    required = [each.name for each in dataclasses.fields(Config) if each.default is dataclasses.MISSING]
    return [required, {name: str(hint) for name, hint in typing.get_type_hints(Config).items()}]


@case()
def dataclass_with_slots():
    return dataclasses.asdict(Slim(n=1, seed=2))


@case()
def postponed_annotations():
    return [typing.get_type_hints(train)["return"].__name__, train.__annotations__]


@case(Mode.QUICK)
def enum_with_an_alias(mode):
    return [mode is Mode.FAST, Mode["QUICK"].value, list(Mode.__members__), f"{Mode('exact')}"]


@case(Chip.V6)
def enum_with_attributes(chip):
    return [chip.memory, chip.title, [each.word for each in Chip]]


@case(Access.READ | Access.WRITE)
def enum_of_flags(access):
    return [access is Access.BOTH, Access.READ in access, [each.name for each in access]]


@case(Run(optimizer=Optimizer(rate=1)))
def pydantic_model(given):
    run = Run.model_validate({"optimizer": {"name": "SGD", "rate": "0.5"}, "parent": given})
    return [run.model_dump(mode="json"), isinstance(run.optimizer, Optimizer), sorted(Run.model_json_schema()["$defs"])]


@case()
def pydantic_errors_and_calls():
    @pydantic.validate_call
    def rate_of(optimizer: Optimizer):
        return optimizer.rate

    try:
        Optimizer(rate=0)
    except pydantic.ValidationError as error:
        return [error.errors()[0]["type"], rate_of({"rate": "2"})]


def make_tasks():
    neighbour = dag

    class Local(pydantic.BaseModel):
        n: int

    @case()
    def pydantic_model_beside_tasks():
        return Local(n="3").n

    return neighbour


make_tasks()


@case(Pair(1))
def named_tuple_and_typed_dict(pair):
    return [pair._asdict(), isinstance(pair, Pair), Row(price=1), str(typing.get_type_hints(Row))]


@case()
def generic_class_with_descriptors():
    box = Box[int]([1, 2])
    return [isinstance(box, Sized), box.size(), box.add(1), box.add([1])]


@case()
def subclasses_that_register_themselves():
    return [Wide().width(), {key: kind is Wide for key, kind in LAYERS.items()}, len(Layer.__subclasses__())]


def choose():
    return Config(0.1, Mode.EXACT)


@by_hand
def object_from_the_job_before(config):
    return [isinstance(config, Config), config.mode is Mode.EXACT, config == choose()]


ordinary, remote = both(object_from_the_job_before)
ordinary(choose())
remote(both(choose)[1]())
