"""A jit function reads, updates and stores what it would without the decorator, or is refused."""

import gc
import logging
import threading
import weakref

import numpy as np
import pytest

import finchlite as fl
from tests.capture.twins import assert_same_as_python, run

READS = {
    "a global number": """
        lr = 1
        f = jit(lambda x: x * lr)
        for lr in (1, 5, 2.5, np.float32(2), True, 2**70): see(f(x), f(x[:2]))
    """,
    "a global of a function that is called": """
        def scaled(x): return x * lr
        f = jit(lambda x: [scaled(v) for v in (x, x + 1)])
        for lr in (1.0, 5.0): see(f(x))
        def scaled(x): return x - lr
        see(f(x))
    """,
    "a closure": """
        def make():
            lr = 1.0
            def change(value):
                nonlocal lr
                lr = value
            return jit(lambda x: x * lr), change
        f, change = make()
        see(f(x)); change(3.0); see(f(x)); change(y); see(f(x))
    """,
    "items": """
        options = {"lr": 1.0, "layers": [x, {"w": y}], ("a", 1): 2}
        @jit
        def f(v):
            v = v * options["lr"] + options["layers"][1]["w"] * options["a", 1]
            return v + options.get("bias", 0), len(options), [*options]
        see(f(x)); options["lr"] = 3.0; see(f(x)); options["bias"] = y; see(f(x))
        options["layers"][1] = {"w": x}; see(f(x))
    """,
    "a captured array that NumPy would have used alone": """
        w = np.ones(4)
        f = jit(lambda x: x * w + 2 * w + np.sqrt(w).sum() + w[0] + w.flatten() + np.median(w))
        g = jit(lambda x: x * float(w[1]) + np.convolve(w, [1, 1])[:4] if w.sum() > 8 else x)
        for value in (1, 16, 4): w[:] = value; see(f(x), g(x))
        w = np.full(4, 9, np.int32); see(f(x), g(x))
    """,
    "attributes": """
        class Model:
            scale = 2
            def __init__(self): self.w, self.training = y.copy(), True
            @property
            def doubled(self): return self.w * self.scale * gain
            @staticmethod
            def shift(v): return v + gain
            @classmethod
            def scaled(cls, v): return v * cls.scale
            @jit
            def __call__(self, x):
                return self.scaled(self.shift(x * self.doubled)) if self.training else x * self.w
        gain, m = 1, Model()
        see(m(x)); m.w = m.w + 2; see(m(x)); Model.scale = 3; see(m(x)); m.scale = 5; see(m(x))
        gain = 2; see(m(x)); m.training = False; see(m(x), Model()(x))
    """,
    "inheritance": """
        class Base:
            def __init__(self, w): self.w = w
            def forward(self, x): return x * self.w + bias
        class Child(Base):
            def __init__(self, w): super().__init__(w + 1)
            def forward(self, x): return super().forward(x) * super(Child, self).forward(x)
        f = jit(lambda m, x: (m.forward(x), Child(x).forward(x), isinstance(m, Base), type(m)(x)))
        for bias in (0.0, 1.0): see(f(Child(y), x), f(Base(y), x))
    """,
    "slots and hooks": """
        class Slim:
            __slots__ = ("w", "unset")
        class Lookup:
            def __getattr__(self, name): return table[name]
            def __getitem__(self, name): return table[name] + 1
            def __add__(self, other): return other + table["b"]
        class Attributes(dict):
            __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        s, hook, table, d = Slim(), Lookup(), {"b": 1.0}, Attributes(k=2)
        @jit
        def f(x):
            s.w = s.w + hook.b + hook["b"] + (hook + x) * d.k
            d.last = s.w
            return hasattr(s, "unset")
        s.w = y; see(f(x)); table["b"] = 4.0; d.k = 3; s.unset = 0; see(f(x))
    """,
    "a module": """
        settings = types.ModuleType("settings")
        exec("def scaled(x): return x * lr", vars(settings))
        @jit
        def f(x):
            import math
            settings.calls += 1
            return settings.scaled(x) + settings.lr + math.pi
        settings.calls = 0
        for settings.lr in (1.0, 2.0): see(f(x), settings.calls)
    """,
    "decorated functions": """
        def logged(function):
            @functools.wraps(function)
            def wrapper(*arguments): return function(*arguments) + lr
            return wrapper
        @contextlib.contextmanager
        def scope(): yield lr
        @functools.singledispatch
        def kind(v): return 0
        kind.register(float, lambda v: v + lr)
        table = functools.cache(lambda n: np.arange(n * 1.0))
        twice = functools.partial(logged(lambda k, v: k * v * lr), 2)
        inner = jit(lambda v: v - lr)
        @jit
        def f(x):
            with scope() as s: return inner(twice(x)) * s + kind(lr) + table(4)
        for lr in (1.0, 2.0): table(4)[0] += 1; see(f(x))
    """,
    "records": """
        @dataclasses.dataclass(frozen=True)
        class Options:
            rate: float
            steps: int = 2
        class Point(typing.NamedTuple):
            a: object
            b: object
            def size(self): return self.a * self.b * unit
        class Mode(enum.Enum):
            UP, DOWN = 1, 2
        @jit
        def f(o, p, mode):
            o = dataclasses.replace(o, rate=o.rate * o.steps)
            return o, p._replace(a=p.size() * o.rate), 1 if mode is Mode.UP else -1
        for unit in (1, 2): see(f(Options(unit / 2), Point(x, 3), Mode(unit)))
        see(jit(lambda o: o.rate * 2)(Options(1.5)))
        see(jit(lambda n: n.v + 1)(types.SimpleNamespace(v=x)))
    """,
    "defaults": """
        w = np.ones(4)
        @jit
        def f(x, v=w, *, log=[]):
            log.append(1)
            return x * v * len(log)
        see(f(x)); w += 1; see(f(x), f(x, v=y), f(v=y, x=x))
    """,
    "types": """
        import numbers
        @jit
        def f(s):
            match s:
                case float(): word = "float"
                case [_, _]: word = "pair"
                case {"k": _}: word = "dict"
                case _: word = "other"
            kinds = float, int, np.ndarray, fl.Array, np.generic, numbers.Real, list, dict
            answers = [isinstance(s, k) for k in kinds]
            return word, answers, type(s), np.isscalar(s), hasattr(s, "shape")
        for s in (1.0, 1, True, np.float64(1), np.float32(1), x, fl.asarray(x), [1, 2], {"k": 1}):
            see(f(s))
        see(jit(lambda x: (type(x.sum()), type(x + 1), sp.issparse(x)))(x))
    """,
    "keys of equal value": """
        f = jit(lambda d: [(k, v * k) for k, v in d.items()])
        n = np.arange(3)
        see(f({1: n}), f({1.0: n}), f({True: n}), f({(1,): n}), f({(1.0,): n}))
    """,
    "arithmetic on numbers": """
        @jit
        def f(v, a, n):
            try: r = 1 / a
            except ZeroDivisionError: r = -1
            arrays = v * r * math.sqrt(n) + max(a, 2), np.sqrt(n) * v.astype("f4")
            return arrays, n**40, round(a), a > n
        for a, n in ((2.0, 4), (0.0, 9), (4.0, 1), (0.5, 16)): see(f(x, a, n))
    """,
    "lists stay lists": """
        f = jit(lambda v, some: (some * 2, some + [1], v * some, np.array(some) + 1, sum(some)))
        see(f(x, [1, 2, 3, 4]), f(x, [0.5, 2.0, 3.0, 1.0]))
    """,
    "identity": """
        f = jit(lambda a, b: a is b)
        d = {}
        see(f(x, y), f(x, x), f(d, d), f(d, {}), f(x, y))
    """,
    "sets and other objects": """
        import os
        names, recent = {"a"}, collections.deque([1.0])
        records = np.array([(1.0, 2)], dtype=[("p", "f8"), ("q", "i8")])
        f = jit(lambda x: x * ("b" in names) + recent[-1] + len(names) + records["p"])
        see(f(x)); names.add("b"); recent.append(5.0); records["p"] = 7; see(f(x))
        del records
    """,
    "enumerations and metaclasses": """
        class Meta(type):
            def scaled(cls, v): return v * lr
        class Plain(metaclass=Meta): pass
        class Step(enum.Enum):
            UP, DOWN = 1, -1
            def taken(self, v):
                log.append(v + 0)
                return v * self.value * lr + np.random.rand()
        log = []
        @jit
        def f(s, x): return s.taken(x), s is Step.UP, Step(-1).name, len([*Step]), Plain.scaled(x)
        for lr in (1.0, 5.0): see(f(Step.UP, x), f(Step.DOWN, x))
    """,
    "an array class with methods": """
        class Box:
            def __init__(self, a): self.a = a
            def __array__(self, dtype=None, copy=None): return self.a
            def sum(self): self.a = self.a * 2; return 7
        box = Box(x)
        f = jit(lambda b: (b.sum(), np.asarray(b) + 1, np.cumsum(b)))
        see(f(box), f(box))
    """,
    "state by id": """
        state = {id(x): 1.0}
        @jit
        def f(p):
            state[id(p)] = state.get(id(p), 0.0) + 1
            return p * state[id(p)]
        see(f(x), f(y), f(x))
        del state
    """,
    "long containers and loops": """
        table, names = [0.5] * 100, tuple(map(str, range(100)))
        @jit
        def f(x, n):
            total = 0
            for k in range(1500): total += n * k
            return x * sum(table) + total, "7" in names
        see(f(x, 1)); table[3] = 2; see(f(x, 1), f(x, 2)); names = names[8:]; see(f(x, 2))
    """,
    "the standard library": """
        import heapq, json, re, statistics
        @dataclasses.dataclass(frozen=True)
        class Grid:
            n: int
            @functools.cache
            def points(self): return np.arange(self.n * 1.0)
        class Positive:
            def __set_name__(self, owner, name): self.name = name
            def __set__(self, instance, value): vars(instance)[self.name] = abs(value)
        @dataclasses.dataclass
        class Run:
            rates: list
        class Checked: rate = Positive()
        heap, run, frozen, word, c = [3, 5], Run([1.0, 2.0]), {"a"}, re.compile("a+"), Checked()
        @jit
        def f(grid):
            heapq.heappush(heap, len(heap)); c.rate = -statistics.mean(run.rates)
            found = json.dumps(dataclasses.asdict(run)), [*({"a", "b"} - frozen)]
            return grid.points() * c.rate, found, bool(word.match("a"))
        see(f(Grid(2))); run.rates[0] = 4.0; see(f(Grid(3)))
    """,
    "copies of an object with a jit method": """
        class Model:
            def __init__(self): self.w, self.f = x.copy(), jit(self.times)
            def times(self, v): return v * self.w
        _m = Model(); _other = copy.deepcopy(_m); _other.w *= 5
        see(_m.f(x), _other.f(x))
        @jit
        def counted(): counted.calls += 1
        counted.calls = 0; counted(); counted(); see(counted.calls)
    """,
    "an array that the function makes and then changes": """
        @jit
        def f(x):
            c = np.arange(4.0)
            first = x * c
            c += 1
            return first, x * c, c
        a = f(x); a[2][:] = 0; see(a, f(x))
    """,
}

UPDATES = {
    "an argument": """
        @jit
        def step(w, g): w -= 0.5 * g
        for _ in range(2): see(step(x, y))
        step(x, x); step(x, x[::-1]); step(M[:, 0], y); step(fl.asarray(y), x)
        z = np.array(3.0); step(z, 1.0); swapped = x.astype(">f8"); step(swapped, y)
    """,
    "arrays in containers": """
        @jit
        def step(params, grads, p):
            for w, g in zip(params, grads): w -= 0.5 * g
            p["w"] = p["w"] * 2
            p["b"] += 1
            params[0] = params[0] + 1
        params, p = [x, y], {"w": M, "b": np.zeros(2)}
        for _ in range(2): step(params, [y.copy(), 2.0], p)
    """,
    "aliases": """
        @jit
        def f(a, b):
            a *= 2
            return a + b
        see(f(x, y), f(x, x), f(x, x[:]), f(x[1:], x[:-1]), f(x, y))
    """,
    "a value from before the update": """
        @jit
        def f(s, other):
            d, first, view, total = 2 * s, s[0], s[1:], other.sum()
            s += d
            return d, first, view, total, s
        see(f(x, y), f(x, x)); f(x, y)[2][0] = 9
    """,
    "overlapping sides": """
        @jit
        def f(a, S):
            a[1:] = a[:-1]; a += a[::-1]; a[[0, 2]] = a[[2, 0]]; a[1:] += 2 * a[:-1]
            S += S.T; S -= S.sum(1, keepdims=True); S += S @ S; S @= S.T
        f(x, M[:3])
    """,
    "views": """
        @jit
        def f(a):
            flat = a.ravel(); flat += 1
            np.einsum("ii->i", a[:3])[:] = 1
            np.asarray(a[1:3])[0] = 9
            a.T[0, 1] = -1
            for row in a[2:]: row *= 2
            b = a / 1.0; b[0] = -1; c = np.array(a); c += 1
            worst = a[np.argmax(a[:, 0])]; worst -= 1
            a[0] += 1
            return worst + 0, b, a[::2].ravel().__iadd__(1), a.reshape(-1).__imul__(2) + 0
        F = np.asfortranarray(M); see(f(M), f(F))
    """,
    "other spellings": """
        @jit
        def f(a, b):
            np.multiply(a, b, out=a); np.add.at(a, [0, 0, 1], 1); np.copyto(b, a + 1)
            a[a > 2] = 0; b[b > 2] = -b[0]; b.sort(); a[0], a[1] = a[1], a[0]
            return np.exp(0 * a, out=a)
        see(f(x, y))
    """,
    "captured arrays": """
        total = np.zeros(4)
        @jit
        def f(x):
            global total
            before = total * 1
            total += x
            return before
        see(f(x), f(x), f(total))
    """,
    "views that NumPy's routines make": """
        @jit
        def f(x):
            a, b = np.split(x, 2)
            c, zeros, total = np.ascontiguousarray(x * 2), np.zeros(4), np.array(x.sum())
            same = total
            a += b; c += 1; total += 1
            return c, same + 0, zeros, zeros[1::2]
        r = f(x); r[0][0] = r[3][0] = 5
    """,
    "pending and new sparse arrays": """
        @jit
        def f(a, out):
            a += 1; a *= 2
            out["a"] = fl.einsum("ij->ij", M * 2, format="csr")
        pending, out = fl.lazy(M) * 1, {}
        f(pending, out)
    """,
    "a scalar is not updated": """
        @jit
        def f(x, n):
            s = t = x.sum(); s += 1; n += 1; e = x[0]; e *= 5
            return s, t, n, e
        see(f(x, 1), f(x, np.float32(2)))
    """,
    "sparse arrays": """
        @jit
        def f(a, b, state):
            before = b.sum()
            a *= 2; a[1][0] = 7; a.T[0, 1] += 1
            state["sums"] = before, b.sum(0)
        A, state = fl.asarray(M, format="csr"), {}
        row = A[1]
        f(A, A.T, state); see(state); f(A, A, state)
    """,
    "a SciPy matrix": """
        @jit
        def f(S, out):
            out["before"] = S @ np.ones(3)
            S *= 2
            out["after"], out["S"] = S @ np.ones(3), S + S
        for kind in (sp.csr_array, sp.coo_matrix):
            S, out = kind(M), {}
            f(S, out); f(S, out); see(S, out["before"], out["after"], out["S"].toarray())
        del out
    """,
}

STORES = {
    "attributes": """
        class State: pass
        s = State(); s.u, s.steps, s.time, s.old = x, 0, 0.0, 1
        @jit
        def advance(s, v, dt):
            s.previous, s.u = s.u, s.u + dt * v
            s.alias = s.u
            s.steps += 1; s.time += dt
            s.summary = {"total": s.u.sum(), "parts": [s.u[:2], (s.steps, "text")]}
            if hasattr(s, "old"): del s.old
            return s
        for _ in range(3): see(advance(s, y, 0.5) is s, s)
        s.summary["parts"][0][0] = 99
    """,
    "two names for one object": """
        @jit
        def f(a, b):
            a["v"] = a["v"] + 1
            return b["v"] * 1
        p, q = {"v": x}, {"v": y}
        see(f(p, q), f(p, p), f(q, p))
    """,
    "globals, cells, classes and functions": """
        count = 0
        class Counter: made = 0
        def make():
            total = 0
            @jit
            def f(x):
                global count, last
                nonlocal total
                count += 1; total = total + x; last = total * count
                Counter.made += 1; helper.calls = getattr(helper, "calls", 0) + 1
                return Counter().made
            return f
        def helper(): pass
        f = make()
        for _ in range(3): see(f(x), count, last, helper.calls)
    """,
    "lists and dicts": """
        history, table = [], collections.OrderedDict(a=1, b=2)
        recent, groups = collections.deque(maxlen=2), collections.defaultdict(list)
        @jit
        def f(x, stack):
            v = x * 2
            history.append(v); recent.append(v.sum()); groups["k"].append(x)
            v += 1
            stack.insert(0, stack.pop() + 1)
            table["a"] = table.pop("a") + 1
            return history[-1] * 1, list(table)
        stack = [1, x]
        for _ in range(3): see(f(x, stack))
    """,
    "a cached property": """
        class Grid:
            @functools.cached_property
            def table(self): return self.w * 2
        g = Grid(); g.w = x
        f = jit(lambda g: g.table + 1)
        see(f(g)); g.w = y; see(f(g), f(g))
    """,
    "results are new each time": """
        class Box: pass
        @jit
        def f(x):
            box = Box(); box.v = x + 1; box.self = box; box.items = [box.v]
            return box, [], {"k": np.zeros(2)}, copy.deepcopy({"a": [x]})
        a, b = f(x), f(x)
    """,
}

EFFECTS = {
    "an index error that is caught": """
        @jit
        def f(x, at):
            try: return x[at] + np.take(x, at + 1)
            except IndexError: return -x
        for at in ([0, 2], [0, 7], [3, 1], [1, 1]): see(f(x, np.array(at)))
    """,
    "stores around an index error": """
        state = {"before": 0, "after": 0}
        @jit
        def f(x, at):
            state["before"] += 1
            at += 1
            with np.errstate(all="ignore"): picked = x[at]
            state["after"] += 1
            y[...] += 1
            return picked
        for at in ([0, 2], [0, 7], [1, 1]):
            try: see(f(x, np.array(at)))
            except IndexError: see("raised")
            see(state, y)
    """,
    "an attribute of an exception class": """
        class Diverged(Exception): limit = 2.0
        f = jit(lambda x: x * Diverged.limit)
        see(f(x)); Diverged.limit = 3.0; see(f(x))
    """,
    "a cached function of its arguments, after a store": """
        @functools.lru_cache
        def window(n): return np.hanning(n)
        calls = [0]
        @jit
        def f(x):
            calls[0] += 1
            return x * window(4)
        see(f(x), f(y))
    """,
    "the zeros that SciPy leaves out": """
        A = sp.csr_array(M)
        see(jit(lambda A: ((A - A).nnz, (2 * (A - A)).nnz, (A * 0).nnz, (A + A).nnz))(A))
    """,
    "random numbers": """
        rng = np.random.default_rng(0)
        @jit
        def f(x, own):
            noise = rng.random(4) + own.normal(x, 2.0) + np.random.rand(4) * random.random()
            order = rng.permutation(4)
            rng.shuffle(x)
            return x[order] * (noise > rng.uniform()), x[rng.integers(4)], rng.random() + 1
        own = np.random.default_rng(1)
        for _ in range(3): see(f(x, own))
    """,
    "a generator that the function makes": """
        @jit
        def f(x, seed):
            np.random.seed(seed)
            return x + np.random.default_rng(seed).integers(9, size=4), np.random.randint(9, size=2)
        see(f(x, 1), f(x, 1), f(x, 2))
    """,
    "printing": """
        @jit
        def f(x, step):
            v = x * 2
            print("before", v, step, sep="|")
            v += 1; x += 1
            print(f"total {v.sum():.2f} of {x} at {step}", [x.max()])
            return f"{v!r}"
        for step in range(2): see(f(x, step))
    """,
    "a list that changes after it is passed out": """
        kept = []
        @jit
        def f(x):
            items = [x + 1]; kept.append(items); print(items)
            items.append(x * 2); items[0] += 1
        f(x); f(y)
    """,
    "exceptions with values": """
        class Diverged(Exception):
            def __init__(self, state, step): self.state, self.step = state, step
        @jit
        def f(x, step):
            try: {}[step]
            except KeyError as error: raise Diverged(x * 2, step) from error
        try: f(x, 3)
        except Diverged as error: see(error.state, error.step, error.args, error.__cause__.args)
    """,
    "raising": """
        @jit
        def f(x, n):
            x += 1
            print("called")
            assert n < 9, "too many"
            if n < 0: raise ValueError(f"{n} is negative, with {x.sum()}")
            return 1 // n
        for n in (1, -1, -1, 0, 9, 1):
            try: see(f(x, n))
            except Exception as error: see(type(error), str(error))
    """,
}

MATRICES = [
    "A * A",
    "A * v",
    "v * A",
    "2 * A * 3",
    "A**2",
    "A**3 * v",
    "(A + A.T) * A",
    "A.multiply(A) * A",
    "A[1] * A",
    "A[:, 1]",
    "A[1, 2]",
    "A.sum(1)",
    "A.sum(0) * A",
    "np.mean(A, axis=0)",
    "(A + D) * D",
    "(A @ D) * D",
    "A.max(1)",
    "sp.eye_array(4, format='csr') - sp.issparse(A) * A",
]


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(script, id=f"{group}: {name}")
        for group, cases in {
            "reads": READS,
            "updates": UPDATES,
            "stores": STORES,
            "effects": EFFECTS,
        }.items()
        for name, script in cases.items()
    ],
)
def test_as_in_python(script):
    assert_same_as_python(script)


@pytest.mark.parametrize("kind", ["sp.csr_matrix", "sp.csr_array", "np.asmatrix"])
@pytest.mark.parametrize("text", MATRICES)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices_keep_their_operators(kind, text):
    if kind == "np.asmatrix" and (text == "A * v" or "multiply" in text or "* v" in text):
        text = text.replace("* v", "* v[:, None]").replace("A.multiply(A)", "np.multiply(A, A)")
    assert_same_as_python(f"""
        D = np.array([[0.0, 1, 2, 0], [3, 0, 0, 0], [0, 0, 4, 1], [1, 0, 0, 0]])
        _result = jit(lambda A, v, D: {text})({kind}(D), x, D)
        see(fl.asarray(_result).to_numpy())
    """)


@pytest.mark.parametrize(
    "statement",
    [
        "next(numbers)",
        "open('never-made', 'w')",
        "state['f'] = lambda: x",
        "state['g'] = (v for v in x)",
        "state['n'] = len(str(x))",
        "recent.append(x); len(recent)",
        "recent.pop()",
        "random.shuffle(items)",
        "x[0] = 1 if rng.random() > 0.5 else 2",
        "state['k'] = random.choice(['a', 'b'])",
        "sp.random_array((2, 2))",
        "x.shape = 2, 2",
        "print(f'{x.sum():.2f}'.replace('.', ','))",
        "x *= random.choice([1, 2.5])",
        "engine.random(1)",
        "return x * len(f'{x} ')",
        "print(f'{str(x):>15}')",
        "print('%-40s|' % x)",
        "return x * cached()",
        "Failure.count += 1",
        "try: y[x.astype(int)]\n            except IndexError: pass",
        "try: bool(x[0])\n            except Exception: pass",
    ],
)
def test_a_refusal_names_the_line_and_changes_nothing(statement):
    script = f"""
        numbers, state, recent, items = iter([1, 2]), {{}}, collections.deque([1]), [1, 2, 3]
        rng, engine = np.random.default_rng(0), __import__("scipy.stats").stats.qmc.Halton(1, rng=0)
        cached = functools.cache(lambda: len(state))
        class Failure(Exception): count = 0
        @jit
        def f(x):
            x += 1; state["k"] = x; print(rng.random())
            {statement}
    """
    attempt = """
        try: f(x)
        except fl.UnsupportedError as error: assert error.position
        else: raise AssertionError
    """
    assert run(script + attempt, fl.jit) == run(script, fl.jit)


def test_the_state_of_a_generator_is_read_after_its_draws():
    assert_same_as_python("""
        rng = np.random.default_rng(0)
        f = jit(lambda: (rng.random(), rng.bit_generator.state))
        see(f(), f())
    """)


def test_new_numbers_and_arrays_are_not_traced_again(traces):
    run(
        """
        class Adam:
            def __init__(self): self.t, self.m, self.losses = 0, np.zeros(4), []
            @jit
            def step(self, w, g, activation):
                self.t += 1
                self.m = 0.9 * self.m + 0.1 * activation(g)
                w -= lr * self.m / (1 - 0.9**self.t) / math.sqrt(self.t) + np.random.rand(4)
                self.losses.append(w.sum())
        for lr in (0.1, 0.2, 0.3):
            optimizer = Adam()
            for k in range(3): optimizer.step(x.copy(), y, lambda v: v * k)
        """,
        fl.jit,
    )
    assert len(traces) == 1


def test_the_cache_holds_no_dead_object():
    class Model:
        def __init__(self):
            self.w, self.layer = (
                np.ones(3),
                fl.nn.LayerNorm(create_scale=False, create_offset=False),
            )

        @fl.jit
        def __call__(self, x, extra):
            self.out = self.layer({}, x * self.w) + np.median(self.w) + extra(x)
            self.w += 1

    for _ in range(3):
        model, x, captured = Model(), np.ones(3), np.ones(3)
        with fl.options(backend="assembly"):
            model(x, lambda v, captured=captured: v * captured)
        alive = [weakref.ref(y) for y in (model, model.w, model.out, model.layer, x, captured)]
        del model, x, captured
        gc.collect()
        assert [y() is None for y in alive] == [True] * len(alive)
    assert len(vars(Model)["__call__"]._traces) == 1


def test_logging_warnings_and_unseeded_generators(caplog):
    logger = logging.getLogger("steps")

    @fl.jit
    def noisy(x):
        logger.warning("total %.1f", x.sum())
        return x + np.random.default_rng().random(2)

    with fl.options(backend="assembly"):
        first, second = noisy(np.zeros(2)), noisy(np.ones(2))
    assert caplog.messages == ["total 0.0", "total 2.0"] and not np.allclose(first + 1, second)


def test_threads_share_a_function():
    @fl.jit
    def add(state, x):
        state["total"] = state["total"] + x

    def work(state):
        for _ in range(200):
            add(state, np.ones_like(state["total"]))

    states = [{"total": np.zeros(n)} for n in (2, 2, 3, 4)]
    threads = [threading.Thread(target=work, args=[state]) for state in states]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert all((state["total"] == 200).all() for state in states)


def test_updates_in_place_on_each_backend(backend):
    shape = (67, 67) if backend in ("numba", "llvm", "c") else (17, 17)

    def update(a, b):
        a -= 0.5 * b
        a += b @ b
        a *= a

    a, b = (np.random.default_rng(seed).integers(3, size=shape).astype(float) for seed in (0, 1))
    expected = a.copy()
    update(expected, b)
    fl.jit(update)(a, b)
    np.testing.assert_array_equal(a, expected)
