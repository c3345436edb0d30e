load(":layers.bzl", "layer_groups")

layer_groups()

genrule(
    name = "version_source",
    srcs = ["//:VERSION"],
    outs = ["version.cc"],
    cmd = """printf 'namespace kiln::cli { const char* Version() { return "%s"; } }\\n' "$$(cat $<)" > $@""",
)

cc_binary(
    name = "kiln",
    srcs = ["version.cc"],
    linkopts = [
        # Where a package has the libraries. The CUDA Toolkit's keep their own layout.
        "-Wl,-rpath,$$ORIGIN/../lib/kiln:$$ORIGIN/../lib/kiln/targets/x86_64-linux/lib",
        "-Wl,--gc-sections",
        # The loader looks for each symbol in one library after another, so the usual owners go first.
        "-lstdc++",
        "-lprotobuf",
        "-lonnx",
        "-lcrypto",
        "-lpthread",
        "-lc",
    ],
    visibility = ["//visibility:public"],
    deps = ["//tools/cli"],
)

exports_files(["environment"])
