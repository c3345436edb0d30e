load("//tools:kiln.bzl", "python_test")

python_test(
    name = "compatibility_test",
    data = glob(["*/**"]) + [
        "model.onnxtxt",
        "//integrations/onnxruntime:libkiln_onnxruntime.so",
    ],
    environment = "conformance",
)
