"""The base of every IR node, and the traversals over it. None of them recurses."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from operator import is_
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from finchlite import display
from finchlite.errors import Position

T = TypeVar("T")
Tree = TypeVar("Tree", bound="Node | tuple[Node, ...]")
N = TypeVar("N", bound="Node")

#: How to print the nodes of each module. The printers add themselves, as they import the nodes.
PRINTERS: dict[str, Callable[[Any], str]] = {}
_NO_NAMES: frozenset[str] = frozenset()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Record:
    """Makes each subclass a frozen dataclass."""

    _fields: ClassVar[tuple[str, ...]]
    _compared: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        made = fields(dataclass(frozen=True, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls._fields = tuple(f.name for f in made)
        cls._compared = tuple(f.name for f in made if f.compare)


class Node(_Record):
    """An immutable tree. Its children are the nodes in its fields, alone or in tuples.

    Equality is structural, and ignores `position`.
    """

    position: Position | None = field(default=None, kw_only=True, compare=False)

    # Derived once, from the children's values.
    children: ClassVar[tuple[Any, ...]]
    names: ClassVar[frozenset[str]]  #: of every variable in the tree
    depth: ClassVar[int]
    _label: ClassVar[tuple[Any, ...]]
    _hash: ClassVar[int]

    def __post_init__(self) -> None:
        state = self.__dict__
        children: list[Node] = []
        label: list[Any] = [type(self)]
        for name in self._compared:
            if isinstance(value := state[name], Node):
                children.append(value)
                label.append(Node)
                continue
            if isinstance(value, list):
                value = state[name] = tuple(value)
            if isinstance(value, tuple) and all(map(_is_node, value)):
                children += value
                label.append(len(value))
            else:
                label.append(self._key(value))
        state["children"], state["_label"] = tuple(children), tuple(label)
        names, depth = _NO_NAMES, 0
        for child in children:  # one plain loop, since most of compiling is making nodes
            if not (own := child.names) <= names:
                names = names | own if names else own
            if child.depth > depth:
                depth = child.depth
            label.append(child._hash)
        state["names"], state["depth"], state["_hash"] = names, depth + 1, hash(tuple(label))

    @staticmethod
    def _key(value: Any) -> Any:
        """The form in which a field that holds no node is compared."""
        return value

    def __reduce__(self) -> Any:
        # Built anew, since what is derived holds hashes, and those differ between processes.
        # Children come first in a flat list, since pickling recurses.
        rows: list[tuple[type, dict[str, Any], dict[str, Any]]] = []

        def add(node: Node, places: list[int]) -> int:
            own, rest = {name: node.__dict__[name] for name in node._fields}, iter(places)
            links: dict[str, Any] = {}
            for name in node._compared:
                if isinstance(value := own[name], Node):
                    links[name] = next(rest)
                elif isinstance(value, tuple) and all(isinstance(item, Node) for item in value):
                    links[name] = [next(rest) for _ in value]
            rows.append((type(node), {name: own[name] for name in own if name not in links}, links))
            return len(rows) - 1

        fold(self, add)
        return _unpickled, (rows,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Node):
            return NotImplemented
        if self._hash != other._hash or self is other:
            return self is other
        pairs = [(self, other)]
        while pairs:
            a, b = pairs.pop()
            if a is not b:
                if a._hash != b._hash or a._label != b._label:
                    return False
                pairs += zip(a.children, b.children, strict=True)
        return True

    def __str__(self) -> str:
        kinds = dict.fromkeys(map(type, walk(self)))
        modules = [
            kind.__module__ for own in kinds for kind in own.__mro__ if kind.__module__ in PRINTERS
        ]
        own = (module for module in modules if not module.startswith(__package__))
        return PRINTERS[next(own, modules[0])](self)

    def __repr__(self) -> str:
        first, *rest = str(self).splitlines()
        return f"<{type(self).__name__} {first[:100]}{' ...' if rest or first[100:] else ''}>"

    def _repr_html_(self) -> str:
        return display.card("", display.code(str(self)))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, or the node itself if none differs."""
        state = self.__dict__
        if all(name in state and _is_same(state[name], new) for name, new in changes.items()):
            return self
        return type(self)(**{name: state[name] for name in self._fields} | changes)

    def with_children(self, children: list[Any]) -> Self:
        """A copy with other children. In a tuple field, a tuple of children is spliced in."""
        if all(map(is_, children, self.children)):
            return self
        rest = iter(children)
        changes: dict[str, Any] = {}
        for name in self._compared:
            value = self.__dict__[name]
            if isinstance(value, Node):
                changes[name] = next(rest)
            elif isinstance(value, tuple) and value and isinstance(value[0], Node):
                changes[name] = splice([next(rest) for _ in value])
        return self.replace(**changes)


_is_node = partial(type.__instancecheck__, Node)


def _is_same(old: Any, new: Any) -> bool:
    are_tuples = type(old) is type(new) is tuple
    return old is new or (are_tuples and len(old) == len(new) and all(map(is_, old, new)))


def _unpickled(rows: list[tuple[type, dict[str, Any], dict[str, Any]]]) -> Node:
    nodes: list[Node] = []
    for kind, own, links in rows:
        children = {
            name: nodes[link] if isinstance(link, int) else tuple(nodes[x] for x in link)
            for name, link in links.items()
        }
        nodes.append(kind(**own, **children))
    return nodes[-1]


def splice(items: Iterable[Any]) -> tuple[Any, ...]:
    """Flatten nodes and tuples of nodes into one tuple."""
    flat: list[Any] = []
    for item in items:
        if isinstance(item, tuple):
            flat += item
        else:
            flat.append(item)
    return tuple(flat)


def walk(tree: Node | Iterable[Node]) -> Iterator[Node]:
    """Every node, parents first, in program order."""
    stack = [tree] if isinstance(tree, Node) else list(tree)[::-1]
    while stack:
        node = stack.pop()
        yield node
        stack += node.children[::-1]


def find(tree: Node | Iterable[Node], kind: type[N]) -> list[N]:
    return [node for node in walk(tree) if isinstance(node, kind)]


def contains(tree: Node | Iterable[Node], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in walk(tree))


def names_in(nodes: Iterable[Node]) -> frozenset[str]:
    return frozenset().union(*[node.names for node in nodes])


def fold(
    root: Node,
    combine: Callable[[Any, list[T]], T],
    shortcut: Callable[[Any], T | None] | None = None,
) -> T:
    """Combine the results of a node's children into its own, from the leaves up.

    Where `shortcut` gives a result, the node's children are not visited.
    """
    results: dict[int, T] = {}
    stack, result_of = [(root, False)], results.__getitem__
    while stack:
        node, ready = stack.pop()
        if ready:
            results[id(node)] = combine(node, list(map(result_of, map(id, node.children))))
        elif id(node) not in results:
            if shortcut and (result := shortcut(node)) is not None:
                results[id(node)] = result
            elif not node.children:
                results[id(node)] = combine(node, [])
            else:
                stack.append((node, True))
                for child in reversed(node.children):
                    stack.append((child, False))
    return results[id(root)]


Rule = Callable[[Any], Any]


def rewrite(tree: Tree, rule: Rule | None = None, *, before: Rule | None = None) -> Tree:
    """Rewrite a node or a tuple of nodes.

    `rule` sees each node after its children. `before` sees it first, and what it returns is final.
    Either returns None to leave the node alone, or, for a statement, a tuple of statements.
    """

    def combine(node: Node, children: list[Any]) -> Any:
        node = node.with_children(children) if children else node
        result = rule(node) if rule else None
        return node if result is None else result

    if isinstance(tree, Node):
        return fold(tree, combine, before)
    return splice([fold(node, combine, before) for node in tree])  # type: ignore[return-value]
