"""Every operator that Relay also has, against the attribute class that TVM declares for it.

The declarations are those of `include/tvm/relay/attrs/*.h` and `include/tvm/relay/qnn/attrs.h`.
"""

import ast
import json

import numpy as np
import pytest

import workbench as wb


def window(rank, padding=None):
    return f"strides:Array={[1] * rank} padding:Array={[0] * (padding or rank)} dilation:Array={[1] * rank}"


def convolution(letters, weight, text, padding=None):
    return f"""{window(len(letters), padding)} groups:int=1 channels:Integer=None kernel_size:Array=None
        data_layout:{text}='NC{letters}' kernel_layout:{text}='{weight}{letters}' out_layout:{text}='' {OUT_DTYPE}"""


def pool(letters, text):
    layouts = f"layout:{text}='NC{letters}' out_layout:String=''"
    return f"pool_size:Array {window(len(letters))} {layouts} ceil_mode:bool=False"


OUT_DTYPE, DTYPE = "out_dtype:DataType=None", "dtype:DataType=None"
REDUCE = "axis:Array=None keepdims:bool=False exclude:bool=False"
NORM = "epsilon:double=1e-5 center:bool=True scale:bool=True"
TRANSPOSES = f"{OUT_DTYPE} transpose_a:bool=False transpose_b:bool=False"
PADS = "count_include_pad:bool=False"

# By class: its operators, and each field as name:type=default. `string` is std::string, and `String` is TVM's object.
DECLARED = {
    "AdaptivePool2D": ("nn.adaptive_avg_pool2d", "output_size:Array=[] layout:string='NCHW' out_layout:String=''"),
    "AllClassNonMaximumSuppression": ("vision.all_class_non_max_suppression", "output_format:string='onnx'"),
    "Arange": ("arange", "dtype:DataType"),
    "ArgReduce": ("argmax argmin", f"{REDUCE} select_last_index:bool=False"),
    "Argsort": ("argsort", f"axis:int=-1 is_ascend:bool=True {DTYPE}"),
    "AvgPool1D": ("nn.avg_pool1d", f"{pool('W', 'string')} {PADS}"),
    "AvgPool2D": ("nn.avg_pool2d qnn.avg_pool2d", f"{pool('HW', 'String')} {PADS}"),
    "AvgPool3D": ("nn.avg_pool3d", f"{pool('DHW', 'string')} {PADS}"),
    "BatchMatmul": ("nn.batch_matmul qnn.batch_matmul", TRANSPOSES),
    "BatchNorm": ("nn.batch_norm", f"axis:int=1 {NORM}"),
    "BiasAdd": ("nn.bias_add", "axis:int=1"),
    "Broadcast": ("qnn.add qnn.subtract qnn.mul", "lhs_axis:int=-1 rhs_axis:int=-1"),
    "Cast": ("cast reinterpret", "dtype:DataType"),
    "CastHint": ("annotation.cast_hint", "dtype:DataType"),
    "Clip": ("clip", "a_min:double a_max:double"),
    "Compiler": ("annotation.compiler_begin annotation.compiler_end", "compiler:string"),
    "Concatenate": ("concatenate qnn.concatenate", "axis:int=0"),
    "Conv1D": ("nn.conv1d", convolution("W", "OI", "String", padding=2)),
    "Conv2D": ("nn.conv2d qnn.conv2d", convolution("HW", "OI", "String")),
    "Conv3D": ("nn.conv3d", convolution("DHW", "OI", "String")),
    "Conv1DTranspose": ("nn.conv1d_transpose", f"{convolution('W', 'IO', 'string')} output_padding:Array=[0]"),
    "Conv2DTranspose": (
        "nn.conv2d_transpose qnn.conv2d_transpose",
        f"{convolution('HW', 'IO', 'string')} output_padding:Array=[0,0]",
    ),
    "Conv3DTranspose": ("nn.conv3d_transpose", f"{convolution('DHW', 'IO', 'String')} output_padding:Array=[0,0,0]"),
    "Dense": ("nn.dense qnn.dense", f"units:Integer {OUT_DTYPE}"),
    "Dequantize": ("qnn.dequantize", "out_dtype:DataType axis:int=-1"),
    "Dropout": ("nn.dropout", "rate:double=0.5"),
    "DynExpandDims": ("dyn.expand_dims", "num_newaxis:int=1"),
    "Einsum": ("einsum", "equation:String"),
    "ExpandDims": ("expand_dims", "axis:int num_newaxis:int=1"),
    "FixedPointMultiply": ("fixed_point_multiply", "multiplier:int shift:int"),
    "FixedPointMultiplyPerAxis": (
        "fixed_point_multiply_per_axis",
        "is_lshift_required:bool=False is_rshift_required:bool=False axes:Array",
    ),
    "Gather": ("gather", "axis:Integer=None"),
    "GatherND": ("gather_nd", "batch_dims:Integer=0 index_rank:Integer=None"),
    "GetValidCounts": ("vision.get_valid_counts", "score_threshold:Integer id_index:int=0 score_index:int=1"),
    "GlobalPool2D": ("nn.global_avg_pool2d nn.global_max_pool2d", "layout:String='NCHW' out_layout:String=''"),
    "GroupNorm": ("nn.group_norm", f"num_groups:int=0 axis:int=1 {NORM}"),
    "InitOp": (
        "zeros ones full broadcast_to collapse_sum_to dyn.zeros dyn.ones dyn.full dyn.broadcast_to",
        f"shape:Array {DTYPE}",
    ),
    "InstanceNorm": ("nn.instance_norm", f"axis:int=1 {NORM}"),
    "L2Normalize": ("nn.l2_normalize", "eps:double axis:Array"),
    "LayerNorm": ("nn.layer_norm", f"axis:int=-1 {NORM}"),
    "LayoutTransform": ("layout_transform", "src_layout:string dst_layout:string"),
    "LeakyRelu": ("nn.leaky_relu qnn.leaky_relu", "alpha:double=0.25"),
    "LRN": ("nn.lrn", "size:int=5 axis:int=1 bias:double=2 alpha:double=0.0001 beta:double=0.75"),
    "Matmul": ("nn.matmul", f"units:Integer {TRANSPOSES}"),
    "MaxPool1D": ("nn.max_pool1d", pool("W", "string")),
    "MaxPool2D": ("nn.max_pool2d", pool("HW", "String")),
    "MaxPool3D": ("nn.max_pool3d", pool("DHW", "string")),
    "NdarraySize": ("ndarray_size", DTYPE),
    "NonMaximumSuppression": (
        "vision.non_max_suppression",
        """force_suppress:bool=False top_k:int=-1 coord_start:int=2 score_index:int=1 id_index:int=0
        return_indices:bool=True invalid_to_bottom:bool=False""",
    ),
    "OnDevice": ("on_device", "constrain_result:bool=False constrain_body:bool=True"),
    "OneHot": ("one_hot dyn.one_hot", f"depth:int=1 axis:int=-1 {DTYPE}"),
    "Pad": ("nn.pad dyn.nn.pad", "pad_width:Arrays pad_mode:String='constant'"),
    "PRelu": ("nn.prelu", "axis:int=1"),
    "Quantize": ("qnn.quantize", "out_dtype:DataType axis:int=-1"),
    "Reduce": ("sum mean prod max min all any", REDUCE),
    "Repeat": ("repeat", "repeats:Integer axis:Integer=None"),
    "Requantize": (
        "qnn.requantize",
        "axis:int=-1 rounding:string='None' compute_dtype:string='None' out_dtype:DataType",
    ),
    "Reshape": ("reshape dyn.reshape", "newshape:Array allowzero:bool=False"),
    "ReshapeLike": ("reshape_like", "lhs_begin:int=0 lhs_end:Integer=None rhs_begin:int=0 rhs_end:Integer=None"),
    "Resize2D": (
        "image.resize2d dyn.image.resize2d",
        f"""size:Array=None roi:Floats=None layout:string='NCHW' method:string='linear'
        coordinate_transformation_mode:string='half_pixel' rounding_method:string='round' cubic_alpha:double=-0.5
        cubic_exclude:int=0 extrapolation_value:double=0 {OUT_DTYPE}""",
    ),
    "Reverse": ("reverse", "axis:Integer=None"),
    "ReverseSequence": ("reverse_sequence", "seq_axis:Integer=1 batch_axis:Integer=0"),
    "ROIAlign": (
        "vision.roi_align",
        "pooled_size:Array spatial_scale:double sample_ratio:int=-1 layout:string='NCHW' mode:string='avg'",
    ),
    "Scanop": ("cumsum cumprod", f"axis:Integer=None {DTYPE} exclusive:Bool=False"),
    "ScatterElements": ("scatter_elements", "axis:Integer=0 reduction:String='update'"),
    "ScatterND": ("scatter_nd", "mode:String='update'"),
    "ShapeOf": ("shape_of", DTYPE),
    "SliceLike": ("slice_like", "axes:Array"),
    "Softmax": ("nn.softmax nn.log_softmax nn.fast_softmax qnn.softmax", "axis:int=-1"),
    "Split": ("split", "indices_or_sections:Integer axis:int=0"),
    "Squeeze": ("squeeze dyn.squeeze", "axis:Array=None"),
    "Stack": ("stack", "axis:Integer=0"),
    "StridedSlice": (
        "strided_slice dyn.strided_slice",
        "begin:Array end:Array strides:Array slice_mode:String='end' axes:Array",
    ),
    "SubPixel": ("nn.depth_to_space nn.space_to_depth", "block_size:int=1 layout:string='NCHW' mode:string='DCR'"),
    "Take": ("take", "batch_dims:Integer=0 axis:Integer=None mode:String='clip'"),
    "Tile": ("tile dyn.tile", "reps:Array"),
    "Topk": ("topk dyn.topk", f"k:Integer axis:int=-1 ret_type:string='both' is_ascend:bool=False {DTYPE}"),
    "Transpose": ("transpose", "axes:Array"),
    "Trilu": ("trilu", "upper:bool=True"),
    "UpSampling": (
        "nn.upsampling dyn.nn.upsampling",
        "scale_h:double scale_w:double layout:String='NCHW' method:String='nearest_neighbor' align_corners:bool=False",
    ),
    "Variance": ("variance", f"{REDUCE} unbiased:bool=False"),
}
CASES = [(op, name) for name, (ops, _) in DECLARED.items() for op in ops.split()]
SAMPLES = {"int": 3, "Integer": 2, "double": 0.125, "DataType": "int16", "Array": (4, 5), "Floats": (0.5, 1.0)}
SAMPLES |= {"Arrays": ((1, 2), (3, 4)), "string": "text", "String": "text"}
REQUIRED = object()


def fields_of(name):
    for field in DECLARED[name][1].replace(", ", ",").split():
        field, _, default = field.partition("=")
        value = ast.literal_eval(default) if default else REQUIRED
        yield *field.split(":"), tuple(value) if isinstance(value, list) else value


def sample(name):
    """A value for each field, with its type. A string keeps its default, since few others are valid."""

    def value(kind, default):
        if kind in ("bool", "Bool"):
            return not default
        return default if isinstance(default, str) else SAMPLES[kind]

    return {field: (kind, value(kind, default)) for field, kind, default in fields_of(name)}


class Table:
    """Rows as `save_json` numbers them: depth first."""

    def __init__(self):
        self.rows = [{"type_key": ""}]

    def add(self, key, make=dict):
        self.rows.append(row := {"type_key": key})
        index = len(self.rows) - 1
        row.update(make())
        return index

    def boxed(self, value):
        if isinstance(value, tuple):
            return self.add("Array", lambda: {"data": list(map(self.boxed, value))})
        if isinstance(value, str):
            return self.add("runtime.String", lambda: {"repr_str": value} if value else {})
        dtype = {bool: "bool", int: "int32", float: "float32"}[type(value)]
        fields = {"dtype": dtype, "span": "0", "value": str(value + 0)}
        return self.add("FloatImm" if dtype == "float32" else "IntImm", lambda: {"attrs": fields})

    def attributes(self, name, values):
        def text(kind, value):
            is_plain = kind in ("int", "double", "bool", "string", "DataType")
            return str((int(value) if kind == "bool" else value) if is_plain else self.boxed(value))

        return self.add(f"relay.attrs.{name}Attrs", lambda: {"attrs": {key: text(*v) for key, v in values.items()}})

    def document(self, root):
        return json.dumps({"root": root, "nodes": self.rows, "b64ndarrays": [], "attrs": {"tvm_version": "0.19.0"}})


def from_json(op, name, values, folder):
    table = Table()

    def fields():
        rows = table.add("Op", lambda: {"repr_str": op}), table.add("Array"), table.attributes(name, values)
        return {"attrs": dict(zip(("op", "args", "attrs"), map(str, rows), strict=True))}

    (folder / "call.json").write_text(table.document(table.add("relay.Call", fields)))
    return wb.load(folder / "call.json")["main"].body


def from_text(op, name, values, folder):
    written = ", ".join(f"{key}={json.dumps(value)}" for key, (_, value) in values.items())
    return wb.parse(f"{op}({written}) /* ty=int8 */")["main"].body


def from_metadata(op, name, values, folder):
    table, key = Table(), f"relay.attrs.{name}Attrs"

    def array():
        return table.add("Array", lambda: {"data": [table.attributes(name, values)]})

    section = table.document(table.add("Map", lambda: {"keys": [key], "data": [array()]}))
    return wb.parse(f"{op}(meta[{key}][0]) /* ty=int8 */\n#[metadata]\n{section}")["main"].body


READERS = [from_json, from_text, from_metadata]


def test_the_defaults_are_tvms():
    for op, name in CASES:
        ours = wb.op.get(op).attrs_class
        theirs = {field: default for field, _, default in fields_of(name) if default is not REQUIRED}
        shared = theirs.keys() & {field.name for field in ours.declared_fields}
        assert {key: ours.defaults[key] for key in shared} == {key: theirs[key] for key in shared}, op


@pytest.mark.parametrize("read", READERS)
def test_every_field_is_read(read, tmp_path):
    for op, name in CASES:
        values = sample(name)
        found = read(op, name, values, tmp_path).attrs.as_dict()
        expected = {key: value for key, (_, value) in values.items()}
        if op.startswith("dyn.") or op == "vision.get_valid_counts":  # Some attributes have become inputs.
            expected = {key: expected[key] for key in found}
        assert {key: found[key] for key in expected} == expected, op


@pytest.mark.parametrize("read", READERS)
def test_what_tvm_writes_otherwise_than_we_do(read, tmp_path):
    assert read("sum", "Reduce", {"axis": ("Array", ())}, tmp_path).attrs.axis is None
    assert read("nn.space_to_depth", "SubPixel", {"mode": ("string", "")}, tmp_path).attrs.mode == "DCR"
    unknown = read("acme.squash", "Squash", {"sizes": ("Array", (3, 5)), "count": ("int", 7)}, tmp_path)
    assert dict(unknown.attrs) == {"sizes": (3, 5), "count": 7}


def test_a_reduction_over_no_axes_prints_back():
    module = wb.IRModule.from_expr(wb.op.get("sum")(wb.const([1, 2]), axis=()))
    assert wb.run(wb.parse(module.astext()), executor="interpreter").tolist() == [1, 2]
    assert wb.run(wb.parse(module.astext().replace("axis=()", "axis=[]")), executor="interpreter") == 3


@pytest.mark.parametrize(
    "call",
    [
        'nn.max_pool2d(%x, pool_size=[1, 1], layout="NCHW4c")',
        'scatter_elements(%x, %x, %x, reduction="mean")',
        "cumsum(%x, meta[relay.attrs.ScanopAttrs][0])",
    ],
)
def test_a_call_that_our_operator_cannot_take_opens_as_an_opaque_one(call):
    tensor = "Tensor[(1, 1, 1, 1, 4), int32]"
    module = wb.transform.InferType()(wb.parse(f"def @main(%x: {tensor}) {{ {call} /* ty={tensor} */ }}"))
    name = call.partition("(")[0]
    assert list(wb.analysis.opaque_ops(module)) == [f"unsupported.{name}"]
    assert wb.analysis.alpha_equal(module, wb.transform.InferType()(wb.parse(module.astext())))
    with pytest.raises(wb.ExecutionError, match=f"{name} has attributes that are not supported, or that the dump"):
        wb.run(module, [np.zeros((1, 1, 1, 1, 4), np.int32)], executor="interpreter")
