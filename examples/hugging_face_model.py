"""Finds the sentence that is nearest in meaning to a question, with MiniLM from Hugging Face.

Needs: pip install huggingface_hub tokenizers
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import kiln

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How hot must clay get to harden?"
SENTENCES = [
    "The train leaves at nine.",
    "Pottery is fired at about a thousand degrees.",
    "Cats sleep for most of the day.",
]

session = kiln.load(kiln.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()

encoded = tokenizer.encode_batch([QUESTION, *SENTENCES])
mask = np.array([each.attention_mask for each in encoded])
inputs = {
    "input_ids": [each.ids for each in encoded],
    "token_type_ids": [each.type_ids for each in encoded],
    "attention_mask": mask,
}
(states,) = session.run(["last_hidden_state"], inputs)

meanings = (states * mask[..., None]).sum(axis=1)
meanings /= np.linalg.norm(meanings, axis=1, keepdims=True)
print(QUESTION, SENTENCES[np.argmax(meanings[1:] @ meanings[0])])
