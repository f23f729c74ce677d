"""Caffe2's protobuf messages, declared here so that neither Caffe2 nor `protoc` is needed."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from netkiln.support import DType, NetkilnError

# A field is "name number type", with a star on the type if it repeats.
_MESSAGES = {
    "NetDef": """name 1 string; op 2 OperatorDef*; type 3 string; num_workers 4 int32;
        device_option 5 DeviceOption; arg 6 Argument*; external_input 7 string*;
        external_output 8 string*; partition_info 9 PartitionInfo*""",
    "OperatorDef": """input 1 string*; output 2 string*; name 3 string; type 4 string;
        arg 5 Argument*; device_option 6 DeviceOption; engine 7 string; control_input 8 string*;
        is_gradient_op 9 bool; debug_info 10 string; domain 11 string; op_version 12 int64""",
    "Argument": """name 1 string; f 2 float; i 3 int64; s 4 bytes; floats 5 float*; ints 6 int64*;
        strings 7 bytes*; n 8 NetDef; nets 9 NetDef*; t 10 TensorProto; tensors 11 TensorProto*;
        qtensors 12 QTensorProto*""",
    # Older text spells device_id as cuda_gpu_id, which therefore needs a number of its own.
    "DeviceOption": """device_type 1 int32; device_id 2 int32; random_seed 3 uint32;
        node_name 4 string; numa_node_id 5 int32; extra_info 6 string*; cuda_gpu_id 1000 int32""",
    "PartitionInfo": """name 1 string; device_id 2 int32*; extra_info 3 string;
        backend_options 4 BackendOptions*""",
    "BackendOptions": "backend_name 1 string; option 2 MapFieldEntry*",
    "MapFieldEntry": "key 1 string; val 2 string",
    "TensorProto": """dims 1 int64*; data_type 2 DataType; float_data 3 float*; int32_data 4 int32*;
        byte_data 5 bytes; string_data 6 bytes*; name 7 string; device_detail 8 DeviceOption;
        double_data 9 double*; int64_data 10 int64*; raw_data 13 bytes""",
    "QTensorProto": """dims 1 int64*; precision 2 int32; scale 3 double; bias 4 double;
        is_signed 5 bool; data 6 int32*; name 7 string; data_type 8 DataType; scales 9 double*;
        biases 10 double*; axis 11 int32; is_multiparam 12 bool""",
}

# Name: (number, NumPy's type). An enum's first member is its default.
DATA_TYPES: dict[str, tuple[int, str | None]] = {
    "FLOAT": (1, "float32"),
    "UNDEFINED": (0, None),
    "INT32": (2, "int32"),
    "BYTE": (3, "uint8"),
    "STRING": (4, None),
    "BOOL": (5, "bool"),
    "UINT8": (6, "uint8"),
    "INT8": (7, "int8"),
    "UINT16": (8, "uint16"),
    "INT16": (9, "int16"),
    "INT64": (10, "int64"),
    "FLOAT16": (12, "float16"),
    "DOUBLE": (13, "float64"),
    "ZERO_COLLISION_HASH": (14, None),
}


def numpy_dtype(data_type: int | str) -> DType:
    """Takes a DataType's number or name."""
    for name, (number, dtype) in DATA_TYPES.items():
        if dtype and str(data_type).upper() in (name, str(number)):
            return np.dtype(dtype)
    raise NetkilnError(f"the data type {data_type!r} is not supported")


def _declare() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", package="caffe2")
    enum = file.enum_type.add(name="DataType")
    for name, (number, _) in DATA_TYPES.items():
        enum.value.add(name=name, number=number)
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, tag, declared in map(str.split, declarations.split(";")):
            field, kind = message.field.add(name=field_name, number=int(tag)), declared.rstrip("*")
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind[0].isupper():
                field.type_name = f".caffe2.{kind}"
                kind = "message" if kind in _MESSAGES else "enum"
            field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


NetDef: Any = message_factory.GetMessageClass(_declare().FindMessageTypeByName("caffe2.NetDef"))
