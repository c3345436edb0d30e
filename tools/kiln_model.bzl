"""Compiles an ONNX model into a bundle as part of a Bazel build."""

def _kiln_model(ctx):
    bundle = ctx.actions.declare_file(ctx.label.name + ".kiln")
    ctx.actions.run_shell(
        # Bazel caches the bundle, so the store lasts for one action.
        command = """store=$(mktemp -d) && trap 'rm -rf "$store"' EXIT && "$@" --store "$store" """,
        arguments = [ctx.executable._kiln.path, "compile", "--quiet", "-j", "1"] +
                    ["./" + ctx.file.model.path, "-o", bundle.path, "--target", ctx.attr.target] +
                    ctx.attr.flags,
        inputs = [ctx.file.model] + ctx.files.data,
        outputs = [bundle],
        tools = [ctx.executable._kiln],
        mnemonic = "KilnCompile",
        progress_message = "Compiling the model %{input}",
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([bundle]), runfiles = ctx.runfiles([bundle]))

kiln_model = rule(
    implementation = _kiln_model,
    doc = "Makes NAME.kiln.",
    attrs = {
        "data": attr.label_list(allow_files = True, doc = "The model's external weights."),
        "flags": attr.string_list(doc = "More flags for `kiln compile`, such as `--dim=batch=1`."),
        "model": attr.label(allow_single_file = [".onnx", ".onnxtxt"], mandatory = True),
        "target": attr.string(
            mandatory = True,
            doc = "As for `--target`. With `host`, machines must not share Bazel's cache.",
        ),
        # Kiln builds for one platform, so the exec configuration would only build it twice.
        "_kiln": attr.label(default = "//tools:kiln", executable = True, cfg = "target"),
    },
)
