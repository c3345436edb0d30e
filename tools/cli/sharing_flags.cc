// The flags of remote caches, signatures and the registry.

#include "base/digest.h"
#include "client/local/capabilities.h"
#include "tools/cli/flags.h"

namespace kiln::cli {
namespace {

using client::RemoteArguments;

namespace fs = std::filesystem;

CLI::Option* AddSigningKeyFlag(CLI::App& command, fs::path& key) {
  return command.add_option("--signing-key", key, "An Ed25519 key, from kiln keys signing")
      ->type_name("FILE.pem")
      ->envname("KILN_SIGNING_KEY");
}

CLI::Option* AddWord(CLI::App& command, const std::string& name, auto& value,
                     const std::string& help) {
  return command.add_option(name, value, help)->required()->type_name("");
}

void AddPublishAndFetch(CommandLine& command_line) {
  const FarmArguments& farm = command_line.compiling.farm;
  RemoteArguments& remote = command_line.compiling.remote;
  fs::path& weights = command_line.running.shared_weights;
  auto& words = command_line.Value<std::vector<std::string>>();
  CLI::App& publish = AddFarmCommand(
      command_line,
      {"publish",
       "Put bundles in the store under a tag, one for each target",
       {"publish bert.kiln bert:v7", "publish bert.x86-64-v3.kiln bert.aarch64.kiln bert:v7"}},
      [&] {
        return PublishCommand(farm, remote, {words.begin(), words.end() - 1}, weights,
                              words.back());
      });
  AddWord(publish, "BUNDLE_AND_TAG", words, "One or more .kiln files, and then NAME:TAG")
      ->expected(2, -1);
  AddWeightsOverride(publish, weights);
  AddRemoteFlags(publish, remote, RemoteWrites::kBundles);

  auto& fetching = command_line.Value<FetchArguments>();
  CLI::App& fetch = AddFarmCommand(command_line,
                                   {"fetch",
                                    "Get a published bundle, verified",
                                    {"fetch bert:prod -o bert.kiln --trust release.pub",
                                     "fetch bert:v7 --target aarch64 -o bert.kiln"}},
                                   [&] { return FetchCommand(farm, remote, fetching); });
  AddWord(fetch, "NAME", fetching.name, "NAME:TAG, or a bundle's digest")
      ->check(Checked([](const std::string& text) {
        if (!Digest::FromText(text)) protocol::TagName(text);
      }));
  fetch
      .add_option("-o", fetching.output, "The bundle. Chunks of one that is there need not travel")
      ->required()
      ->type_name("FILE.kiln");
  fetch.add_option("--target", fetching.target, "Default: the best that this CPU runs")
      ->type_name("TARGET")
      ->check(Checked([](const std::string& text) { client::ResolveTarget(text); }));
  fetch.add_option("--reuse", fetching.reuse, "Take chunks from this bundle too; may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE.kiln");
  AddSharedWeightsFlag(fetch, fetching.shared_weights);
  AddTrustFlag(fetch, fetching.trusted, "Write it only if this public key signed it");
  AddRemoteFlags(fetch, remote, RemoteWrites::kNothing);
  for (CLI::App* command : {&publish, &fetch})
    AddTimeoutFlag(*command, command_line.compiling.farm);

  auto& bundle = command_line.Value<fs::path>();
  auto& output = command_line.Value<fs::path>();
  CLI::App& sign =
      command_line.Add({"sign", "Sign a bundle", {"sign bert.kiln --signing-key release.pem"}},
                       [&] { return SignCommand(bundle, weights, remote.signing_key, output); });
  AddWord(sign, "BUNDLE", bundle, "A .kiln file");
  AddWeightsOverride(sign, weights);
  AddSigningKeyFlag(sign, remote.signing_key)->required();
  sign.add_option("-o", output, "The signed bundle (default: in place)")->type_name("FILE.kiln");
}

void AddTagCommands(CommandLine& command_line) {
  const FarmArguments& farm = command_line.compiling.farm;
  CLI::App& tags =
      command_line.Add({"tag",
                        "List, move, roll back and remove the tags of published bundles",
                        {"tag list", "tag move bert:prod bert:v7", "tag rollback bert:prod"}},
                       nullptr);
  auto& tag = command_line.Value<std::string>();
  auto& history = command_line.Value<bool>();
  auto& json = command_line.Value<bool>();
  CLI::App& list = AddFarmCommand(
      command_line, {"list", "List the team's tags", {"tag list bert: --history"}},
      [&] { return ListTagsCommand(farm, tag, history, json); }, &tags);
  list.add_option("PREFIX", tag, "Only those that start with this")->type_name("");
  list.add_flag("--history", history, "With their earlier versions");
  list.add_flag("--json", json, "Print JSON");

  auto& to = command_line.Value<std::vector<std::string>>();
  CLI::App& move = AddFarmCommand(
      command_line,
      {"move", "Make a tag, or point it at other bundles", {"tag move bert:prod bert:v7"}},
      [&] { return MoveTagCommand(farm, tag, to); }, &tags);
  CLI::App& roll_back = AddFarmCommand(
      command_line,
      {"rollback", "Give a tag the bundles that it had before", {"tag rollback bert:prod"}},
      [&] { return RollBackTagCommand(farm, tag); }, &tags);
  CLI::App& remove = AddFarmCommand(
      command_line,
      {"remove",
       "Drop a tag and its history, so that its bundles can be collected",
       {"tag remove bert:v1"}},
      [&] { return RemoveTagCommand(farm, tag); }, &tags);
  for (CLI::App* command : {&move, &roll_back, &remove})
    AddWord(*command, "TAG", tag, "NAME:TAG")->check(Checked(protocol::TagName));
  for (CLI::App* command : {&list, &move, &roll_back, &remove})
    AddTimeoutFlag(*command, command_line.compiling.farm);
  AddWord(move, "TO", to, "Another tag, or the digests of bundles");
}

void AddSigningAndToken(CommandLine& command_line, CLI::App& keys) {
  auto& stem = command_line.Value<std::string>();
  AddWord(command_line.Add(
              {"signing",
               "Make a key that signs, as NAME.pem, and its public half, as NAME.pub",
               {"keys signing release"}},
              [&] { return SigningKeyCommand(stem); }, &keys),
          "NAME", stem, "The path of both files, without an extension");
  fs::path& key = command_line.compiling.farm.key;
  command_line
      .Add(
          {"token", "Print a key's token for the dashboard", {"keys token --key ci.key"}},
          [&] { return TokenCommand(key); }, &keys)
      .add_option("--key", key, "From kiln keys create")
      ->required()
      ->type_name("FILE")
      ->envname("KILN_KEY");
}

void AddExportAndImport(CommandLine& command_line, CLI::App& store) {
  const FarmArguments& farm = command_line.compiling.farm;
  RemoteArguments& keys = command_line.compiling.remote;
  auto& file = command_line.Value<fs::path>();
  auto& references = command_line.Value<bool>();
  CLI::App& out = AddFarmCommand(
      command_line,
      {"export",
       "Write the store's kernels as one file",
       {"store export cache.kilnstore --signing-key ci.pem"}},
      [&] { return ExportCommand(farm, file, keys.signing_key, references); }, &store);
  AddWord(out, "FILE", file, "The file to write");
  AddSigningKeyFlag(out, keys.signing_key);
  out.add_flag("--references", references, "Add the reference outputs that checks have cached");

  auto& unsigned_too = command_line.Value<bool>();
  CLI::App& in = AddFarmCommand(
      command_line,
      {"import",
       "Add the entries of an exported file",
       {"store import cache.kilnstore --trust ci.pub"}},
      [&] { return ImportCommand(farm, file, keys.trusted, unsigned_too); }, &store);
  AddWord(in, "FILE", file, "From kiln store export");
  in.add_flag("--unsigned", unsigned_too, "Check no signatures")
      ->excludes(AddTrustFlag(in, keys.trusted, "Take it only if this public key signed it"));
}

}  // namespace

CLI::Option* AddTrustFlag(CLI::App& command, std::vector<fs::path>& keys, const std::string& help) {
  return command.add_option("--trust", keys, help + "; may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE.pub");
}

void AddRemoteFlags(CLI::App& command, RemoteArguments& arguments, RemoteWrites writes) {
  CLI::App& group = *command.add_option_group("Remote cache");
  CLI::Option* url =
      group
          .add_option("--remote-cache", arguments.url, "A Bazel HTTP cache, or s3://BUCKET/PREFIX")
          ->type_name("URL");
  group
      .add_option("--remote-trust", arguments.trusted,
                  "Take the entries that this public key signed; may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE.pub");
  if (writes == RemoteWrites::kBundles) {
    url->needs(group
                   .add_flag("--remote-weights", arguments.write,
                             "Write the bundles there too, weights and all")
                   ->needs(url));
  } else if (writes == RemoteWrites::kKernels) {
    group.add_flag("--remote-write", arguments.write, "Write kernels there too")->needs(url);
  }
  AddSigningKeyFlag(group, arguments.signing_key);
  group
      .add_option("--remote-header", arguments.headers,
                  "Send this with each request; may be repeated")
      ->allow_extra_args(false)
      ->type_name("'NAME: VALUE'")
      ->envname("KILN_REMOTE_HEADER");
  group
      .add_option("--remote-ca", arguments.certificates,
                  "The authorities that TLS trusts (default: the system's)")
      ->type_name("FILE.pem");
}

void AddSharingCommands(CommandLine& command_line, CLI::App& keys, CLI::App& store) {
  AddPublishAndFetch(command_line);
  AddTagCommands(command_line);
  AddSigningAndToken(command_line, keys);
  AddExportAndImport(command_line, store);
}

}  // namespace kiln::cli
