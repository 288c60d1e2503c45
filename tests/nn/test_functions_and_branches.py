"""ONNX's local functions, and If."""

import numpy as np
import onnx
import pytest
from onnx import helper

from runner import limits
from tests.nn import models
from tests.nn.models import Onnx, normal
from tests.nn.test_bad_models import refusal

SHAPE = (1, 4, 6, 8)


def function(name, inputs, body, outputs, opset=17, **options):
    """Returns the nodes of `body` as a function of the domain `own`."""
    constants = [helper.make_node("Constant", [], [each.name], value=each) for each in body.constants]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    return helper.make_function("own", name, inputs, outputs, constants + body.nodes, opsets, **options)


def saved(path, g, outputs, functions):
    model = g.model(*outputs)
    model.functions.extend(functions)
    onnx.save(model, path)
    return str(path)


def branch(prefix, make):
    g = Onnx(prefix=prefix)
    return g.model(make(g)).graph


def refer(g, name, to):
    """Gives the last node a float attribute whose value is that of the function's attribute `to`."""
    g.nodes[-1].attribute.append(onnx.AttributeProto(name=name, ref_attr_name=to, type=onnx.AttributeProto.FLOAT))


def test_functions_take_attributes_defaults_and_optional_inputs(tmp_path):
    inner, outer, g = Onnx(), Onnx(), Onnx(x=SHAPE)
    leaky = inner.LeakyRelu("a")
    refer(inner, "alpha", "slope")
    results = [inner.Clip(leaky, "low"), inner.Neg(leaky)]
    first, second = outer.Leak("x", -0.1, domain="own", outputs=2)
    refer(outer, "slope", "gain")
    total = outer.Add(first, outer.Leak(second, domain="own", outputs=2)[0])
    functions = [
        function("Leak", ["a", "low"], inner, results, attribute_protos=[helper.make_attribute("slope", 0.3)]),
        function("Twice", ["x"], outer, [total], attributes=["gain"]),
    ]
    y = g.Twice(g.Twice("x", domain="own", gain=0.7, name="middle"), domain="own", gain=-2.0)
    path, frames = saved(tmp_path / "m.onnx", g, [y], functions), normal(0, 2, *SHAPE[1:])

    def twice(x, gain):
        leaked = np.where(x < 0, x * gain, x)
        return leaked.clip(-0.1) + np.where(leaked > 0, -0.3 * leaked, -leaked)

    assert models.error(models.run(path, frames), twice(twice(frames, 0.7), -2)) < 1e-6
    assert models.error(models.run(path, frames, outputs="middle"), twice(frames, 0.7)) < 1e-6


def test_an_unsupported_operator_inside_a_function_is_listed(tmp_path):
    body, g = Onnx(), Onnx(x=SHAPE)
    functions = [function("F", ["a"], body, [body.Det("a")])]
    path = saved(tmp_path / "m.onnx", g, [g.G(g.F("x", domain="own"), domain="own")], functions)
    assert "not supported: Det, own.G;" in refusal(path)


@pytest.mark.parametrize(
    ("callees", "words"),
    [
        ([[0]], "or has a function that calls itself"),
        ([*([at + 1] for at in range(limits.MODEL_NESTING)), []], f"over {limits.MODEL_NESTING} deep"),
        ([*([at + 1] * 10 for at in range(15)), []], f"more than {limits.MODEL_NODES:,} nodes"),
    ],
)
def test_functions_past_a_limit_are_refused(tmp_path, callees, words):
    functions, g = [], Onnx(x=SHAPE)
    for number, called in enumerate(callees):
        body, x = Onnx(), "a"
        for callee in called:
            x = getattr(body, f"F{callee}")(x, domain="own")
        functions.append(function(f"F{number}", ["a"], body, [body.Relu(x)]))
    assert words in refusal(saved(tmp_path / "m.onnx", g, [g.F0("x", domain="own")], functions))


def test_if_follows_the_shape_of_the_frame(tmp_path):
    def when_wide(g):
        is_low = g.Less(g.Gather(g.Shape("x"), 1), 3)
        lower, higher = branch("low", lambda g: g.Add("outer", 1.0)), branch("high", lambda g: g.Mul("outer", "x"))
        return g.If(is_low, then_branch=lower, else_branch=higher)

    body, g = Onnx(), Onnx(x=(1, "h", "w"))
    body.Neg("x", name="outer")
    is_wide = body.Greater(body.Gather(body.Shape("x"), 2), 4)
    y = body.If(is_wide, then_branch=branch("wide", when_wide), else_branch=branch("narrow", lambda g: g.Abs("x")))
    inside = saved(tmp_path / "f.onnx", g, [g.F("x", domain="own")], [function("F", ["x"], body, [y])])
    body.inputs = g.inputs
    for shape in ((2, 5), (3, 5), (2, 4)):
        for model in (None, inside):
            models.check(body.save(tmp_path / "m.onnx", y), normal(0, 1, *shape), model=model)


def test_only_the_branch_that_is_taken_must_be_supported(tmp_path):
    def choosing(name, condition):
        g = Onnx(x=SHAPE)
        branches = {"then_branch": branch("a", lambda g: g.Neg("x")), "else_branch": branch("b", lambda g: g.Det("x"))}
        return g.save(tmp_path / f"{name}.onnx", g.If(condition(g), name="y", **branches))

    frames = normal(0, 1, *SHAPE[1:])
    np.testing.assert_array_equal(models.run(choosing("true", lambda g: True), frames), -frames)
    assert "the If that makes 'y' uses operators that are not supported: Det" in refusal(
        choosing("false", lambda g: False)
    )


def test_if_on_the_frames_values_needs_branches_of_one_shape(tmp_path):
    def choosing(name, other):
        g = Onnx(x=SHAPE)
        branches = {"then_branch": branch("a", lambda g: g.Sqrt("x")), "else_branch": branch("b", other)}
        return g.save(tmp_path / f"{name}.onnx", g.If(g.Less(0.0, g.ReduceMin("x")), **branches))

    frame = normal(0, *SHAPE[1:])
    models.check(choosing("same", lambda g: g.Neg("x")), [frame, abs(frame)])
    assert "make different shapes: [1, 4, 6, 8] and [1, 192]" in refusal(choosing("other", lambda g: g.Flatten("x")))
