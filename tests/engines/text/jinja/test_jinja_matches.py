"""The interpreter against jinja2, as transformers sets it up."""

import random

import pytest

from support.chat_templates import (
    PUBLISHED,
    chat_cases,
    rendered_by_transformers,
    rendered_by_troupe,
    user,
)

VARIABLES = {
    "messages": [user("a b"), {"role": "tool", "content": "C", "n": 2}],
    "s": " It's <é>,\n\tone-two  ",
    "d": {"b": 1, "A": [1.5, None], "items": "x"},
}


def assert_same(program, cases, least_rendered):
    """Both give the same bytes, or both refuse."""
    expected = [rendered_by_transformers(*case) for case in cases]
    answers = rendered_by_troupe(program, cases)
    for case, text, answer in zip(cases, expected, answers, strict=True):
        assert answer.get("text") == text, (case[0][:300], answer)
    assert sum(text is not None for text in expected) >= least_rendered * len(cases)


def assert_same_texts(program, templates, least_rendered):
    assert_same(program, [(template, VARIABLES) for template in templates], least_rendered)


def test_published_templates(program):
    assert len(PUBLISHED) >= 40
    assert_same(program, [case for t in PUBLISHED.values() for case in chat_cases(t)], 0.8)


STATEMENTS = [
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% set n = namespace({'a': 1}, b=2) %}{% for i in 'ab' %}{% set n.a = n.a + n.b %}"
    "{% endfor %}{{ n.a }}{{ n['b'] }}{{ n.c is defined }}",
    "{% for k, (a, b) in {'x': (1, 2)}.items() %}{{ k, a, b }}{% endfor %}",
    "{% for i in range(9, 0, -2) if i != 5 %}{{ loop.index, loop.revindex0, loop.first, loop.last,"
    " loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}{% for i in nothing %}a{% else %}b{% endfor %}",
    "{% for a in 'ab' %}{% for b in 'c' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% macro f(n, by=n + 1, z=0) %}{{ n * by }}{{ late }}{{ f(n - 1, z=1) if n }}{% endmacro %}"
    "{% set late = '.' %}{{ f(2) | upper }}",
    "{% macro f(a) %}{{ a is defined }}{{ i }}{% endmacro %}{% for i in [1] %}{{ f() }}"
    "{% endfor %}{{ f(*[1]) }}{{ f(**{'a': 1}) }}",
    "{% set x | trim | upper %} a{{ 1 }} {% endset %}{{ x }}{% filter title %}b c{% endfilter %}",
    "{% set a, b = 1, 2 %}{% generation %}{% set a = 3 %}{{ a }}{% endgeneration %}{{ a }}{{ b }}",
    "a\n  {% raw %}\n{{ b }}{% if %}\n  {% endraw %}\nc\r\nd\r",
    r"""{{ 'a\n\x41\u00e9\U0001F642\101\d\\' "b\"}}" }}{{ {'a': {'b': 1_000}} }}{{ [[1]].0.0 }}""",
    "{{ 1e16, 1e15, 1e-5, 0.1 + 0.2, -2 ** 2, 2 ** 3 ** 2, -7 // 2, -7 % 3, 7.5 % -2, 1 < 2 < 2 }}",
    "{{ '<' + s | safe + '&' }}{{ s | e }}{{ ['\\x7f\\xa0\\u200b', 'a\"\\''] }}",
    "{{ '%s=%d %r%%' % ('a', 2.5, 'b') }}{{ '%s' | format(1) }}{{ '{}{x}{{}}'.format(1, x=2) }}",
    "{{ d['items'] }}{{ d.items is callable }}{{ d.b }}{{ d.z }}{{ none.z }}{{ dict(a=1) }}",
    "{% set g = [0, 1] | select %}{{ g | list }}{{ g | list }}{{ 'true' if g }}",
    "{{ '🙂é' | tojson(ensure_ascii=true) }}{{ d | tojson(separators=(',', ':')) }}",
    "{{ strftime_now('%Y') | length }}{{ 'straße ǆ'.upper() }}{{ '12'.isdigit() }}",
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_statements(program):
    assert_same_texts(program, STATEMENTS, 1)


def test_white_space_control(program):
    rng = random.Random(0)

    def tag():
        left, right = rng.choices(["", "", "-", "+"], k=2)
        return rng.choice(
            [
                f"{{%{left} set a = 1 {right}%}}",
                f"{{#{left} c {right}#}}",
                f"{{{{{left} 1 {right.strip('+')}}}}}",
                f"{{%{left} raw %}} \n{{{{ {{%{left} endraw {right}%}}",
            ]
        )

    gaps = ["", " ", "\n", "\t", "\r\n", "x", "\n  ", "\u2003", "{ "]
    pieces = ([rng.choice([tag(), *rng.choices(gaps, k=2)]) for _ in range(9)] for _ in range(400))
    assert_same_texts(program, ["".join(parts) for parts in pieces], 1)


# Capitals stand for an expression of that kind: Integer, Float, String, List, Dict, Bool or Any.
ATOMS = {
    "I": ["0", "1", "2", "3", "-1", "-4", "true"],
    "F": ["0.5", "2.0", "-1.25", "1e3"],
    "S": ["s", "''", "'a'", "' '", "'A,b,a'", "'é'", "'12'", "'-1.5'", "'a\\n\\nb'"],
    "L": ["[]", "[2, 0, 1]", "['b', 'A', 'a']", "(1,)", "[[1], [0, 2]]"],
    "D": ["d", "{}", "messages[1]"],
    "B": ["true", "false"],
    "A": ["none", "nothing", "messages"],
}
FORMS = {
    "I": """I + I; I - I * I; I // I; I % I; -I; I ** 2; S|length; L|count; A|int; I|abs; S.find(S);
        S.rfind(S); S.count(S); L.count(A); L.index(A); L|sum; S.index(S)""",
    "F": "I / I; F * F; F + I; F // F; F % F; A|float; F|round(1); F|abs; -F",
    "S": """S + S; A ~ A; S * I; S[I:I]; S[::I]; A|string; A|trim; S.strip(S); S.lstrip(); S|lower;
        S.rstrip(S); S.upper(); S.title(); S|title; S|capitalize; S.replace(S, S); S|reverse;
        S|replace(S, A, I); L|join(S); S.join(L); A|tojson; A|tojson(indent=I, sort_keys=B);
        S|indent(I, B, B); S.removeprefix(S); S.removesuffix(S); S if B else S; A|default(S, B)""",
    "L": """[A, A]; (A, A); L + L; L * I; L[I:]; L[:I:I]; S.split(S); S.split(); S.rsplit(S, I);
        S.split(none, I); S.rsplit(none, I); S.splitlines(B); S.partition(S); S.rpartition(S);
        A|list; L|sort(B); L|unique|list; L|reverse|list; L|select|list; L|reject('eq', A)|list;
        L|map('string')|list; D|items|list; D.keys()|list; D.values()|list; D|dictsort;
        range(I, I)|list; messages|selectattr('role', 'in', S)|list;
        messages|rejectattr('n')|map(attribute='content')|list;
        messages|sort(attribute='content')""",
    "D": "{S: A, I: A}; dict(k=A); D.copy()",
    "B": """A == A; A != A; I < F; S <= S; L > L; I <= I < I; A in L; S in S; A not in D; not A;
        B and B or B; A is defined; A is none; A is string; A is mapping; A is iterable;
        A is sequence; A is number; A is integer; A is not boolean; A is true; I is odd;
        I is divisibleby I; S.startswith(S); S.endswith((S, S)); S.isalpha(); S is lower""",
    "A": """A or A; A and A; A if A; L[I]; S[I]; D[S]; D.get(S); D.get(S, A); A.role; L|first;
        L|last; L|min; L|max; A + A; A < A; A in A""",
}


def expression(rng, kind, depth):
    if kind == "A" and rng.random() < 0.7:
        kind = rng.choice("IFSLDB")
    if depth == 0 or rng.random() < 0.15:
        return f"({rng.choice(ATOMS[kind])})"
    form = rng.choice(FORMS[kind].split(";")).strip()
    return "({})".format("".join(expression(rng, c, depth - 1) if c in ATOMS else c for c in form))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_generated_expressions(program, depth):
    rng = random.Random(depth)
    templates = [f"{{{{ {expression(rng, 'A', depth)} }}}}" for _ in range(400)]
    assert_same_texts(program, templates, 0.6)
