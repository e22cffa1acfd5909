// The scripted app's language. README.md lists the commands.
#pragma once
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

struct CUstream_st;

namespace script {

using Action = std::function<void()>;

// Text in which `%i` stands for the innermost loop's count.
struct Text {
  std::string pattern;
  bool varies() const { return pattern.find("%i") != std::string::npos; }
  std::string operator()() const;
};

// One statement: `name word... key=value... { body }`. Reading an option uses it up, and leftovers are errors.
struct Statement {
  std::string name;
  std::vector<std::string> words;
  std::map<std::string, std::string> options;
  Action body;

  const std::string &word(size_t index) const;
  uint64_t number(size_t index) const;
  bool has(const std::string &key) const { return options.contains(key); }
  std::string option(const std::string &key, const std::string &fallback = "");
  uint64_t number(const std::string &key, uint64_t fallback);
  // The index of the option's value among `values`, whose first is the default.
  size_t choice(const std::string &key, const std::vector<std::string> &values);
};

using Commands = std::map<std::string, Action (*)(Statement &)>;
Commands process_commands();
Commands cuda_commands();
Commands nvtx_commands();

[[noreturn]] void fail(const std::string &message);
void say(const std::string &line);
Action compile(const std::string &source);
void join_threads();
CUstream_st *find_stream(const std::string &name);

extern thread_local uint64_t loop_index;

} // namespace script

// Runs a script. Python tests call this through ctypes.
extern "C" [[gnu::visibility("default")]] void standin_run(const char *source);
