load("//tools:kiln.bzl", "kiln_library")

# The script that runs ONNX Runtime, as text in the program.
genrule(
    name = "onnxruntime_child_source",
    srcs = ["onnxruntime_child.py"],
    outs = ["onnxruntime_child_source.cc"],
    cmd = """{
        echo '#include <string_view>'
        printf 'namespace kiln::client { std::string_view OnnxRuntimeChildSource() { return R"py('
        cat $<
        echo ')py"; } }'
    } > $@""",
)

cc_library(
    name = "onnxruntime_child",
    srcs = ["onnxruntime_child_source.cc"],
)

kiln_library(
    name = "check",
    deps = [
        ":onnxruntime_child",
        "//base",
        "//base:digest",
        "//client/build",
        "//client/report",
        "//client/rpc",
        "//compiler/ir",
        "//compiler/loop",
        "//compiler/onnx",
        "//compiler/passes",
        "//compiler/passes:manager",
        "//compiler/reference",
        "//compiler/tuning",
        "//protocol/bundle",
        "//protocol/schema",
        "//protocol/signing",
        "//runtime:session",
        "//worker/jobs",
    ],
)
