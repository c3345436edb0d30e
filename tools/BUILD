cc_binary(
    name = "kiln",
    visibility = ["//visibility:public"],
    deps = ["//tools/cli"],
)

exports_files(["environment"])
