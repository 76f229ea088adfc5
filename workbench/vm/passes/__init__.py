"""The passes that turn a simplified program into the one that the kernels run quickest."""

from workbench.transform.manager import Pass
from workbench.vm.passes.channels_last import ChannelsLast
from workbench.vm.passes.fuse_kernels import FuseKernels
from workbench.vm.passes.pack_weights import PackWeights
from workbench.vm.passes.recognize_layer_norm import RecognizeLayerNorm
from workbench.vm.passes.recognize_quantization import RecognizeQuantization
from workbench.vm.passes.recognize_repeat import RecognizeRepeat
from workbench.vm.passes.widen_bfloat16 import WidenBfloat16
from workbench.vm.passes.winograd import WinogradConvolutions

__all__ = [
    "ChannelsLast",
    "FuseKernels",
    "PackWeights",
    "RecognizeLayerNorm",
    "RecognizeQuantization",
    "RecognizeRepeat",
    "WidenBfloat16",
    "WinogradConvolutions",
    "lowering_pipeline",
]


def lowering_pipeline(winograd: bool = True) -> list[Pass]:
    """What the VM runs after the default pipeline. Without `winograd`, every convolution is direct."""
    convolutions = [WinogradConvolutions()] if winograd else []
    return [
        RecognizeLayerNorm(),
        RecognizeRepeat(),
        WidenBfloat16(),
        ChannelsLast(),
        *convolutions,
        PackWeights(),
        FuseKernels(),
    ]
