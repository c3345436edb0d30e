load("//tools:kiln.bzl", "kiln_library")

genrule(
    name = "version_source",
    srcs = ["//:VERSION"],
    outs = ["version.cc"],
    cmd = """printf 'namespace kiln::integrations { const char* Version() { return "%s"; } }\\n' "$$(cat $<)" > $@""",
)

kiln_library(
    name = "provider",
    deps = [
        "//cpp:kiln",
        "//runtime",
        "//third_party:capnp",
        "@onnxruntime//:headers",
    ],
    alwayslink = True,
)

# It is linked as the runtime is, which it holds a copy of.
cc_binary(
    name = "libkiln_onnxruntime.so",
    srcs = ["version.cc"],
    additional_linker_inputs = ["exports.map"],
    linkopts = [
        "-Wl,-soname,libkiln_onnxruntime.so",
        "-Wl,--version-script=$(location exports.map)",
        "-Wl,-z,nodelete",
        "-l:libstdc++.a",
        "-static-libgcc",
        "-Wl,--strip-debug,--gc-sections",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [":provider"],
)
