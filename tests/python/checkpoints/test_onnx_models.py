"""MatMulNBits models in the forms that the samples lack."""

import ml_dtypes
import numpy as np
import pytest
from checkpoint_samples import DEVICES, RandomLayer, bit_stream, copy, expected, values
from numpy.testing import assert_array_equal

import mixgemm as mg

onnx = pytest.importorskip("onnx")
helper = onnx.helper


def graph_of(layer, block, zeros, **optional):
    (n, k), groups = layer.codes.shape, layer.scales.shape[1]
    padded = np.pad(layer.codes, ((0, 0), (0, groups * block - k)))
    inputs = {
        "fc.weight_Q4": bit_stream(padded, layer.bits, np.uint8).reshape(n, groups, -1),
        "scales": layer.scales.ravel(),
        "zeros": zeros,
        "g_idx": optional.get("g_idx"),
        "bias": optional.get("bias"),
    }
    names = ["" if array is None else name for name, array in inputs.items()]
    attributes = {"K": k, "N": n, "bits": layer.bits, "block_size": block}
    node = helper.make_node(
        "MatMulNBits", ["x", *names], ["y"], domain="com.microsoft", **attributes
    )
    stored = [onnx.numpy_helper.from_array(inputs[name], name) for name in names if name]
    return helper.make_graph([node], "graph", [], [], stored)


def write(path, graph, **options):
    onnx.save(helper.make_model(graph), path, **options)
    return path


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("zeros", ["packed", "float", "absent"])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("k", "block"), [(75, 16), (40, 64)])
def test_zero_points_and_ragged_rows(tmp_path, k, block, bits, zeros, device):
    layer = RandomLayer(7, k, bits, block)
    stored = bit_stream(layer.zeros, bits, np.uint8).ravel()
    if zeros == "float":
        stored = layer.zeros = (layer.zeros / 2).astype(np.float16)
    elif zeros == "absent":
        stored, layer.zeros[:] = None, 1 << (bits - 1)
    path = write(tmp_path / "m.onnx", graph_of(layer, block, stored))
    assert_array_equal(values(path, device), layer.values())


def test_g_idx_and_bias_in_a_subgraph_with_external_data(tmp_path):
    layer, bias = RandomLayer(8, 64, 4, 16, act_order=True), np.arange(8, dtype=np.float16)
    inner = graph_of(layer, 16, bit_stream(layer.zeros, 4, np.uint8), g_idx=layer.index, bias=bias)
    branch = helper.make_node("If", ["flag"], ["y"], then_branch=inner, else_branch=inner)
    outer = helper.make_graph([branch], "outer", [], [], inner.initializer)
    for attribute in outer.node[0].attribute:
        del attribute.g.initializer[:]
    write(tmp_path / "m.onnx", outer, save_as_external_data=True, location="data", size_threshold=0)
    checkpoint = mg.load(tmp_path, device="cpu")
    assert list(checkpoint) == ["fc"]
    assert_array_equal(checkpoint["fc"].dequantize(), layer.values())
    assert_array_equal(checkpoint.tensors["fc.bias"], bias)


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("weight_prepacked", 1, "weight_prepacked"),
        ("bits", 3, "bits=3"),
        ("K", 1 << 50, "needs shape"),
        ("block_size", 0, "block_size=0"),
        ("transB", 1, "'transB' is unknown"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(tmp_path, attribute, value, message):
    graph = graph_of(RandomLayer(8, 64, 4, 16), 16, None)
    graph.node[0].attribute.append(helper.make_attribute(attribute, value))
    with pytest.raises(ValueError, match=rf"m\.onnx: tensor 'fc\.weight_Q4'.*{message}"):
        mg.load(write(tmp_path / "m.onnx", graph), device="cpu")


@pytest.mark.parametrize("external", [False, True])
def test_bfloat16_scales(tmp_path, external):
    layer = RandomLayer(8, 64, 4, 16)
    layer.scales = layer.scales.astype(ml_dtypes.bfloat16)
    graph = graph_of(layer, 16, bit_stream(layer.zeros, 4, np.uint8))
    path = write(tmp_path / "m.onnx", graph, save_as_external_data=external, size_threshold=0)
    assert_array_equal(values(path), layer.values())


def test_g_idx_may_be_padded_to_whole_blocks(tmp_path):
    layer = RandomLayer(8, 75, 4, 16, act_order=True)
    padded = np.pad(layer.index, (0, 5), constant_values=4)
    graph = graph_of(layer, 16, bit_stream(layer.zeros, 4, np.uint8), g_idx=padded)
    assert_array_equal(values(write(tmp_path / "m.onnx", graph)), layer.values())


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("kind", "bits"), [("INT4", 4), ("UINT4", 4), ("UINT8", 4), ("UINT8", 8)])
def test_an_embedding_has_onnx_runtimes_values(tmp_path, kind, bits, has_zeros):
    runtime = pytest.importorskip("onnxruntime")
    layer, types = RandomLayer(6, 64, bits, 16), onnx.TensorProto

    def packed(name, fields):
        data = bit_stream(fields, bits, np.uint8)
        shape = data.shape if kind == "UINT8" else fields.shape
        return types(name=name, data_type=getattr(types, kind), dims=shape, raw_data=data.tobytes())

    stored = [
        packed("embed.weight_Q4", layer.codes),
        onnx.numpy_helper.from_array(layer.scales.astype(np.float32), "scales"),
        *[packed("zeros", layer.zeros)] * has_zeros,
    ]
    inputs = [stored[0].name, "ids", *(tensor.name for tensor in stored[1:])]
    options = {"domain": "com.microsoft", "block_size": 16, "bits": bits}
    node = helper.make_node("GatherBlockQuantized", inputs, ["y"], **options)
    ids = helper.make_tensor_value_info("ids", types.INT64, [6])
    y = helper.make_tensor_value_info("y", types.FLOAT, None)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "graph", [ids], [y], stored)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), tmp_path / "m.onnx")
    (rows,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"ids": np.arange(6)})
    assert_array_equal(mg.load(tmp_path, device="cpu")["embed"].dequantize(), rows)


def test_a_model_without_matmulnbits_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no MatMulNBits"):
        mg.load(write(tmp_path / "m.onnx", helper.make_graph([], "empty", [], [])), device="cpu")


def move_external_data(folder, location):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_is_confined_to_the_folder(tmp_path, route):
    folder = copy("nbits_4bit_zp_external", tmp_path)
    outside = (folder / "model.onnx.data").rename(tmp_path / "data")
    (folder / "link").symlink_to(outside)
    move_external_data(folder, {"parent": "../data", "absolute": str(outside)}.get(route, route))
    with pytest.raises(ValueError, match=r"layer\.weight_Q4.*outside the model's folder"):
        mg.load(folder, device="cpu")


def test_external_data_may_lie_in_a_subfolder_but_must_be_whole(tmp_path):
    folder = copy("nbits_4bit_zp_external", tmp_path)
    (folder / "weights").mkdir()
    data = (folder / "model.onnx.data").rename(folder / "weights" / "data")
    with pytest.raises(ValueError, match="missing"):
        mg.load(folder, device="cpu")
    move_external_data(folder, "weights/data")
    assert_array_equal(values(folder), expected(folder.name))
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"layer\.weight_scales.*truncated"):
        mg.load(folder, device="cpu")
