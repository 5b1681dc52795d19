"""Answers each line with its vector from ONNX Runtime, on one thread, in int8."""

import sys

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"), options)

for line in sys.stdin:
    ids = numpy.array([tokenizer.encode(line.rstrip("\n")).ids])
    inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": 0 * ids}
    vector = session.run(None, inputs)[0][0].sum(0)
    sys.stdout.buffer.write((vector / numpy.linalg.norm(vector)).astype("<f4").tobytes())
    sys.stdout.buffer.flush()
