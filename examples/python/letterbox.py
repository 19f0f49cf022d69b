"""Puts letterboxing in front of an ONNX model, so that its bundle takes a camera's frame as it is.

The frame is uint8 [height, width, 3]. It is scaled bilinearly to fit the model's input, centred on
grey, divided by 255 and laid out as [1, 3, height, width], as YOLO's detectors expect.
"""

import argparse

import onnx
import onnx.parser

STEPS = """letterbox (uint8[{height}, {width}, 3] frame) => (float[1, 3, {rows}, {columns}] image)
<int64[4] batch = {{1, {height}, {width}, 3}},
 int64[4] size = {{1, 3, {inner_rows}, {inner_columns}}},
 int64[8] margins = {{0, 0, {top}, {left}, 0, 0, {bottom}, {right}}},
 float grey = {{114}},
 float white = {{255}}>
{{
    pixels = Reshape(frame, batch)
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    floats = Cast<to = 1>(planes)
    scaled = Resize<mode = "linear">(floats, "", "", size)
    padded = Pad(scaled, margins, grey)
    image = Div(padded, white)
}}"""


def letterbox(model: onnx.ModelProto, width: int, height: int) -> onnx.ModelProto:
    """The model's first input must be float [1, 3, rows, columns], and its opset 13 or later."""
    image = model.graph.input[0]
    shape = [axis.dim_value for axis in image.type.tensor_type.shape.dim]
    if len(shape) != 4 or shape[1] != 3 or 0 in shape[2:]:
        raise ValueError(f"input {image.name!r} is not [1, 3, rows, columns] with fixed sides")
    rows, columns = shape[2:]
    ratio = min(rows / height, columns / width)
    inner_rows, inner_columns = round(height * ratio), round(width * ratio)
    top, left = (rows - inner_rows) // 2, (columns - inner_columns) // 2
    bottom, right = rows - inner_rows - top, columns - inner_columns - left

    steps = onnx.parser.parse_graph(STEPS.format(**locals()))
    steps = onnx.compose.add_prefix_graph(steps, "letterbox/", rename_inputs=False)
    front = onnx.helper.make_model(
        steps, ir_version=model.ir_version, opset_imports=model.opset_import
    )
    whole = onnx.compose.merge_models(front, model, [("letterbox/image", image.name)])
    # A point (x, y) of the model's picture is ((x - left) / ratio, (y - top) / ratio) in the frame.
    for name, value in {"ratio": ratio, "left": left, "top": top}.items():
        whole.metadata_props.add(key=f"letterbox.{name}", value=str(value))
    return whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("output")
    parser.add_argument("--frame", type=int, nargs=2, required=True, metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    onnx.save(letterbox(onnx.load(arguments.model), *arguments.frame), arguments.output)


if __name__ == "__main__":
    main()
