"""Doppio runs and trains models. Start with docs/tutorial.md."""

from doppio import layers as layers
from doppio import ops as ops
from doppio._core import (
    Batches as Batches,
    CheckReport as CheckReport,
    Compression as Compression,
    Drawing as Drawing,
    Error as Error,
    ErrorCode as ErrorCode,
    FitProgress as FitProgress,
    FitReport as FitReport,
    FitResult as FitResult,
    GeneratedC as GeneratedC,
    Kfac as Kfac,
    Net as Net,
    NetWithLoss as NetWithLoss,
    Operator as Operator,
    Predictor as Predictor,
    PreparedNet as PreparedNet,
    Session as Session,
    Summary as Summary,
    TaggedNet as TaggedNet,
    Timing as Timing,
    Trainer as Trainer,
    Workspace as Workspace,
    add_lora as add_lora,
    add_loss as add_loss,
    available_threads as available_threads,
    bench as bench,
    check_net as check_net,
    check_operators as check_operators,
    compile_to_c as compile_to_c,
    compress as compress,
    convert as convert,
    describe_devices as describe_devices,
    devices as devices,
    draw as draw,
    export_onnx as export_onnx,
    fetch_adapters as fetch_adapters,
    fit as fit,
    load_plugin as load_plugin,
    manual as manual,
    merge_lora as merge_lora,
    operators as operators,
    predict as predict,
    profile as profile,
    quantize as quantize,
    read_tensor as read_tensor,
    read_tensors as read_tensors,
    replace_output_layer as replace_output_layer,
    replay_check as replay_check,
    run_operator as run_operator,
    save_tuned_onnx as save_tuned_onnx,
    tag as tag,
    write_tensors as write_tensors,
)
from doppio._core import version as _version
from doppio._core.math import *  # noqa: F403
from doppio._functions import (
    Function as Function,
    Spec as Spec,
    TracedFunction as TracedFunction,
    function as function,
    load_function as load_function,
)
from doppio._model import Model as Model
from doppio._operators import PythonOperator as PythonOperator, operator as operator
from doppio._transforms import (
    Minimum as Minimum,
    cond as cond,
    grad as grad,
    hessian as hessian,
    jacobian as jacobian,
    jvp as jvp,
    minimize as minimize,
    scan as scan,
    value_and_grad as value_and_grad,
    vjp as vjp,
    vmap as vmap,
    while_loop as while_loop,
)
from doppio._trees import ravel_tree as ravel_tree, tree_map as tree_map

__version__ = _version
