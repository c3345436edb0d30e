// Shell completion. The scripts ask `kiln complete`, so they never go out of date.

#include <iostream>
#include <span>

#include "client/local/capabilities.h"
#include "tools/cli/flags.h"

namespace kiln::cli {
namespace {

// Returns the script for each shell. Each falls back on file names when Kiln suggests nothing.
const std::map<std::string, std::string>& Scripts() {
  static const std::map<std::string, std::string> scripts = {{"bash", R"sh(_kiln() {
  mapfile -t COMPREPLY < <(kiln complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _kiln kiln
)sh"},
                                                             {"zsh", R"sh(#compdef kiln
_kiln() {
  local -a found=(${(f)"$(kiln complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _kiln ]]; then _kiln; else compdef _kiln kiln; fi
)sh"},
                                                             {"fish", R"sh(function __kiln_words
    set -l current (commandline -ct)
    kiln complete -- (commandline -opc)[2..] "$current" 2>/dev/null
end
complete -c kiln -a '(__kiln_words)'
complete -c kiln -f -n '__kiln_words | string length -q'
)sh"}};
  return scripts;
}

std::vector<std::string> ValuesOf(const CLI::Option& option) {
  std::vector<std::string> values;
  const std::string type = option.get_type_name();
  if (type.starts_with("TARGET")) {
    values.emplace_back("host");
    for (const std::string& target : client::TargetNames()) values.push_back(target);
  } else if (const size_t brace = type.find('{'); brace != std::string::npos) {
    values = CLI::detail::split(type.substr(brace + 1, type.find('}') - brace - 1), ',');
  }
  return values;
}

std::vector<std::string> WordsAfter(const CLI::App& root, std::span<const std::string> typed,
                                    bool wants_flag) {
  const CLI::App* command = &root;
  const CLI::Option* open = nullptr;  // The flag that still needs its value.
  for (const std::string& word : typed) {
    if (word == "=") continue;  // Bash splits --flag=value in three.
    if (std::exchange(open, nullptr) != nullptr) continue;
    if (word.starts_with('-')) {
      open = command->get_option_no_throw(word);
      if (open != nullptr && open->get_items_expected_max() == 0) open = nullptr;
    } else if (const CLI::App* inner = command->get_subcommand_no_throw(word)) {
      command = inner;
    }
  }
  if (open != nullptr) return ValuesOf(*open);
  std::vector<std::string> words;
  for (const CLI::Option* option : command->get_options()) {
    if (option->get_positional() && !wants_flag) return ValuesOf(*option);
    for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
    if (option->get_lnames().empty() && !option->get_positional())
      words.push_back(option->get_name());
  }
  if (wants_flag) return words;
  words.clear();
  for (const CLI::App* inner : command->get_subcommands({})) {
    if (!inner->get_group().empty()) words.push_back(inner->get_name());
  }
  return words;
}

// Prints the completions of the last of `words`, which is the one being typed.
int Complete(const CLI::App& root, std::vector<std::string> words) {
  if (words.empty() || words.back() == "=") words.emplace_back();
  std::string start = words.back();
  words.pop_back();
  std::string flag;  // Zsh and fish keep --flag=value as one word.
  if (const size_t equals = start.find('=');
      start.starts_with("--") && equals != std::string::npos) {
    flag = words.emplace_back(start.substr(0, equals)) + "=";
    start.erase(0, equals + 1);
  }
  for (const std::string& word : WordsAfter(root, words, start.starts_with('-'))) {
    if (word.starts_with(start)) std::cout << flag << word << "\n";
  }
  return kSuccess;
}

}  // namespace

void AddCompletionCommands(CommandLine& command_line) {
  auto& shell = command_line.Value<std::string>();
  command_line
      .Add({"completion",
            "Print the script that completes kiln's words in a shell",
            {"completion bash > ~/.local/share/bash-completion/completions/kiln"}},
           [&] {
             std::cout << Scripts().at(shell);
             return kSuccess;
           })
      .add_option("SHELL", shell)
      ->required()
      ->check(CLI::IsMember(Scripts()));
  auto& words = command_line.Value<std::vector<std::string>>();
  command_line
      .Add({"complete", "Print the words that may come next", {"complete -- compile --tar"}},
           [&] { return Complete(command_line.root(), words); })
      .group("")
      ->add_option("WORD", words);
}

}  // namespace kiln::cli
