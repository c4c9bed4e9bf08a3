"""A sound way to compare Kokoro between runtimes.

The model takes the phase of STFT bins whose imaginary part is only rounding error, which gives pi or -pi by chance.
onnxruntime's own waveform changes entirely when the style changes in its last place. So the spectrum is compared on
its own, and then both runtimes go on from the same one.
"""

import graphs
import numpy as np
import onnx

SOURCE = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
SPECTRUM_TOLERANCE = 1e-2  # its source is the sine of a long running sum; that last place moves it by 4e-3
WAVEFORM_TOLERANCE = 1e-3


def cut_at_spectrum(path):
    """A model that gives its waveform and then its spectrum, but takes the latter from an input; and its inputs."""
    model = onnx.load(path)
    inputs = {"input_ids": np.arange(1, 100, 10)[None], "style": graphs.random(1, 256) / 10, "speed": np.float32([1])}
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    model.graph.input.append(onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, None))
    fed, stft.output[0] = stft.output[0], "spectrum"
    model.graph.output.append(onnx.ValueInfoProto(name="spectrum"))
    source = model.SerializeToString()
    model.graph.output.pop(0)
    first = onnx.utils.Extractor(model).extract_model(list(inputs), ["spectrum"]).SerializeToString()
    return source, inputs | {fed: graphs.onnxruntime_outputs(first, inputs)["spectrum"]}
