// Parses a script into actions.
#include "script.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace script {
namespace {

class Parser {
public:
  explicit Parser(const std::string &source) : next(source.c_str()) {
    for (Commands more : {cuda_commands(), nvtx_commands()}) commands.merge(more);
  }

  Action block(char closer) {
    std::vector<Action> actions;
    for (skip(" \t\n;"); *next != closer; skip(" \t\n;")) {
      if (!*next || *next == '}') fail("unbalanced braces");
      actions.push_back(statement());
    }
    if (closer) next++;
    return [actions] {
      for (const Action &action : actions) action();
    };
  }

private:
  const char *next;
  Commands commands = process_commands();

  void skip(const char *characters) { next += strspn(next, characters); }

  Action statement() {
    Statement statement{.name = word()};
    for (skip(" \t"); !strchr("\n;{}", *next); skip(" \t")) {
      size_t key_length = strspn(next, "abcdefghijklmnopqrstuvwxyz_");
      if (key_length && next[key_length] == '=') {
        std::string key(next, key_length);
        next += key_length + 1;
        statement.options[key] = word();
      } else {
        statement.words.push_back(word());
      }
    }
    if (*next == '{') {
      next++;
      statement.body = block('}');
    }
    auto command = commands.find(statement.name);
    if (command == commands.end()) fail("unknown command " + statement.name);
    Action action = command->second(statement);
    if (!statement.options.empty()) fail(statement.name + " has no option " + statement.options.begin()->first);
    return action;
  }

  // A bare word, or one in double quotes, where \xHH gives any byte.
  std::string word() {
    std::string text;
    if (*next != '"') {
      text.assign(next, strcspn(next, " \t\n;{}"));
      next += text.size();
      return text;
    }
    for (next++; *next != '"'; next++) {
      if (!*next) fail("unclosed quote");
      bool escape = strncmp(next, "\\x", 2) == 0;
      text += escape ? static_cast<char>(std::stoi(std::string(next + 2, 2), nullptr, 16)) : *next;
      next += escape ? 3 : 0;
    }
    next++;
    return text;
  }
};

} // namespace

thread_local uint64_t loop_index;

std::string Text::operator()() const {
  std::string text = pattern;
  if (size_t at = text.find("%i"); at != std::string::npos) text.replace(at, 2, std::to_string(loop_index));
  return text;
}

const std::string &Statement::word(size_t index) const {
  if (index >= words.size()) fail(name + " needs more arguments");
  return words[index];
}

uint64_t Statement::number(size_t index) const { return std::stoull(word(index), nullptr, 0); }

std::string Statement::option(const std::string &key, const std::string &fallback) {
  auto entry = options.extract(key);
  return entry ? entry.mapped() : fallback;
}

uint64_t Statement::number(const std::string &key, uint64_t fallback) {
  return has(key) ? std::stoull(option(key), nullptr, 0) : fallback;
}

size_t Statement::choice(const std::string &key, const std::vector<std::string> &values) {
  std::string value = option(key, values[0]);
  auto found = std::ranges::find(values, value);
  if (found == values.end()) fail(name + " has no " + key + "=" + value);
  return found - values.begin();
}

void fail(const std::string &message) {
  fprintf(stderr, "stand-in: bad script: %s\n", message.c_str());
  _exit(99);
}

void say(const std::string &line) {
  std::string text = line + "\n";
  if (write(STDOUT_FILENO, text.data(), text.size()) < 0) perror("stand-in");
}

Action compile(const std::string &source) { return Parser(source).block('\0'); }

} // namespace script

void standin_run(const char *source) {
  script::compile(source)();
  script::join_threads();
}
