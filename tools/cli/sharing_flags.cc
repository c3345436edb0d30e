// The flags of remote caches, signatures and the registry.

#include "artifacts/digest.h"
#include "compiler/loop/target.h"
#include "tools/cli/flags.h"

namespace kiln {
namespace {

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

void AddPublishAndFetch(Menu& menu) {
  const FarmArguments& farm = menu.compiling.farm;
  RemoteArguments& remote = menu.compiling.remote;
  auto& words = menu.Value<std::vector<std::string>>();
  CLI::App& publish = AddFarmCommand(
      menu,
      {"publish",
       "Put bundles in the store under a tag, one for each target",
       {"publish bert.kiln bert:v7", "publish bert.x86-64-v3.kiln bert.aarch64.kiln bert:v7"}},
      [&] { return PublishCommand(farm, remote, {words.begin(), words.end() - 1}, words.back()); });
  AddWord(publish, "BUNDLE_AND_TAG", words, "One or more .kiln files, and then NAME:TAG")
      ->expected(2, -1);
  AddRemoteFlags(publish, remote, RemoteWrites::kBundles);

  auto& fetching = menu.Value<FetchArguments>();
  CLI::App& fetch = AddFarmCommand(menu,
                                   {"fetch",
                                    "Get a published bundle, verified",
                                    {"fetch bert:prod -o bert.kiln --trust release.pub",
                                     "fetch bert:v7 --target aarch64 -o bert.kiln"}},
                                   [&] { return FetchCommand(farm, remote, fetching); });
  AddWord(fetch, "NAME", fetching.name, "NAME:TAG, or a bundle's digest")
      ->check(Checked([](const std::string& text) {
        if (!Digest::FromText(text)) TagName(text);
      }));
  fetch
      .add_option("-o", fetching.output, "The bundle. Chunks of one that is there need not travel")
      ->required()
      ->type_name("FILE.kiln");
  fetch.add_option("--target", fetching.target, "Default: the best that this CPU runs")
      ->type_name("TARGET")
      ->check(Checked([](const std::string& text) { TargetNamed(text); }));
  fetch.add_option("--reuse", fetching.reuse, "Take chunks from this bundle too; may be repeated")
      ->allow_extra_args(false)
      ->type_name("FILE.kiln");
  AddTrustFlag(fetch, fetching.trusted, "Write it only if this public key signed it");
  AddRemoteFlags(fetch, remote, RemoteWrites::kNothing);

  auto& bundle = menu.Value<fs::path>();
  auto& output = menu.Value<fs::path>();
  CLI::App& sign = menu.Add({"sign", "Sign a bundle", {"sign bert.kiln --signing-key release.pem"}},
                            [&] { return SignCommand(bundle, remote.signing_key, output); });
  AddWord(sign, "BUNDLE", bundle, "A .kiln file");
  AddSigningKeyFlag(sign, remote.signing_key)->required();
  sign.add_option("-o", output, "The signed bundle (default: in place)")->type_name("FILE.kiln");
}

void AddTagCommands(Menu& menu) {
  const FarmArguments& farm = menu.compiling.farm;
  CLI::App& tags = menu.Add({"tag",
                             "List, move, roll back and remove the tags of published bundles",
                             {"tag list", "tag move bert:prod bert:v7", "tag rollback bert:prod"}},
                            nullptr);
  auto& tag = menu.Value<std::string>();
  auto& history = menu.Value<bool>();
  auto& json = menu.Value<bool>();
  CLI::App& list = AddFarmCommand(
      menu, {"list", "List the team's tags", {"tag list bert: --history"}},
      [&] { return ListTagsCommand(farm, tag, history, json); }, &tags);
  list.add_option("PREFIX", tag, "Only those that start with this")->type_name("");
  list.add_flag("--history", history, "With their earlier versions");
  list.add_flag("--json", json, "Print JSON");

  auto& to = menu.Value<std::vector<std::string>>();
  CLI::App& move = AddFarmCommand(
      menu, {"move", "Make a tag, or point it at other bundles", {"tag move bert:prod bert:v7"}},
      [&] { return MoveTagCommand(farm, tag, to); }, &tags);
  CLI::App& roll_back = AddFarmCommand(
      menu, {"rollback", "Give a tag the bundles that it had before", {"tag rollback bert:prod"}},
      [&] { return RollBackTagCommand(farm, tag); }, &tags);
  CLI::App& remove = AddFarmCommand(
      menu,
      {"remove",
       "Drop a tag and its history, so that its bundles can be collected",
       {"tag remove bert:v1"}},
      [&] { return RemoveTagCommand(farm, tag); }, &tags);
  for (CLI::App* command : {&move, &roll_back, &remove})
    AddWord(*command, "TAG", tag, "NAME:TAG")->check(Checked(TagName));
  AddWord(move, "TO", to, "Another tag, or the digests of bundles");
}

void AddKeyCommands(Menu& menu, CLI::App& keys) {
  auto& stem = menu.Value<std::string>();
  AddWord(menu.Add(
              {"signing",
               "Make a key that signs, as NAME.pem, and its public half, as NAME.pub",
               {"keys signing release"}},
              [&] { return SigningKeyCommand(stem); }, &keys),
          "NAME", stem, "The path of both files, without an extension");
  fs::path& key = menu.compiling.farm.key;
  menu.Add(
          {"token", "Print a key's token for the dashboard", {"keys token --key ci.key"}},
          [&] { return TokenCommand(key); }, &keys)
      .add_option("--key", key, "From kiln keys create")
      ->required()
      ->type_name("FILE")
      ->envname("KILN_KEY");
}

void AddStoreCommands(Menu& menu, CLI::App& store) {
  const FarmArguments& farm = menu.compiling.farm;
  RemoteArguments& keys = menu.compiling.remote;
  auto& file = menu.Value<fs::path>();
  auto& references = menu.Value<bool>();
  CLI::App& out = AddFarmCommand(
      menu,
      {"export",
       "Write the store's kernels as one file",
       {"store export cache.kilnstore --signing-key ci.pem"}},
      [&] { return ExportCommand(farm, file, keys.signing_key, references); }, &store);
  AddWord(out, "FILE", file, "The file to write");
  AddSigningKeyFlag(out, keys.signing_key);
  out.add_flag("--references", references, "Add the reference outputs that checks have cached");

  auto& unsigned_too = menu.Value<bool>();
  CLI::App& in = AddFarmCommand(
      menu,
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

void AddSharingCommands(Menu& menu, CLI::App& keys, CLI::App& store) {
  AddPublishAndFetch(menu);
  AddTagCommands(menu);
  AddKeyCommands(menu, keys);
  AddStoreCommands(menu, store);
}

}  // namespace kiln
