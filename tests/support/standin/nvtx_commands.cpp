// Script commands that call NVTX, through NVIDIA's own header-only client.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCuda.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <mutex>

#include "script.h"

namespace script {
namespace {

std::mutex lock;
auto &open_ranges = *new std::map<std::string, nvtxRangeId_t>;

// Null for the default domain. A domain is created afresh by each statement, as by each library of an app.
std::function<nvtxDomainHandle_t()> domain_option(Statement &s) {
  return [name = s.option("domain")] { return name.empty() ? nullptr : nvtxDomainCreateA(name.c_str()); };
}

std::wstring widen(const std::string &text) {
  static locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t before = uselocale(utf8);
  std::wstring wide(text.size(), 0);
  wide.resize(mbstowcs(wide.data(), text.c_str(), wide.size()));
  uselocale(before);
  return wide;
}

// The ways in which one of push, start and mark can be called.
template <class Result> struct Family {
  Result (*ascii)(const char *);
  Result (*wide)(const wchar_t *);
  Result (*ex)(const nvtxEventAttributes_t *);
  Result (*in_domain)(nvtxDomainHandle_t, const nvtxEventAttributes_t *);
};

nvtxEventAttributes_t attribute_options(Statement &s) {
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.category = s.number("category", 0);
  if (s.has("color")) attributes.colorType = NVTX_COLOR_ARGB, attributes.color = s.number("color", 0);
  if (s.has("int")) attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64, attributes.payload.llValue = s.number("int", 0);
  if (s.has("real")) {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE;
    attributes.payload.dValue = std::stod(s.option("real"));
  }
  return attributes;
}

// Makes the call, then overwrites its text, as an app that reuses a buffer does.
template <class Result> std::function<Result()> annotate(Statement &s, Family<Result> family) {
  enum Form { ASCII, WIDE, REGISTERED };
  bool in_domain = s.has("domain");
  bool simple = !in_domain && !s.has("category") && !s.has("color") && !s.has("int") && !s.has("real");
  return [=, text = Text{s.word(0)}, form = s.choice("text", {"ascii", "wide", "registered"}),
          domain = domain_option(s), given = attribute_options(s)] {
    struct Scratch {
      std::string narrow;
      std::wstring wide;
      ~Scratch() {
        explicit_bzero(narrow.data(), narrow.size());
        explicit_bzero(wide.data(), wide.size() * sizeof(wchar_t));
      }
    } scratch{text(), form == WIDE ? widen(text()) : L""};
    const char *narrow = text.pattern == "null" ? nullptr : scratch.narrow.c_str();
    if (simple && form == ASCII) return family.ascii(narrow);
    if (simple && form == WIDE) return family.wide(scratch.wide.c_str());
    nvtxEventAttributes_t attributes = given;
    nvtxDomainHandle_t handle = domain();
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII + form;
    if (form == ASCII) attributes.message.ascii = narrow;
    if (form == WIDE) attributes.message.unicode = scratch.wide.c_str();
    if (form == REGISTERED) attributes.message.registered = nvtxDomainRegisterStringA(handle, narrow);
    return in_domain ? family.in_domain(handle, &attributes) : family.ex(&attributes);
  };
}

Action showing_depth(Statement &s, std::function<int()> call) {
  return [call, show = s.number("show", 0)] {
    int depth = call();
    if (show) say("depth " + std::to_string(depth));
  };
}

Action push(Statement &s) {
  return showing_depth(s, annotate<int>(s, {nvtxRangePushA, nvtxRangePushW, nvtxRangePushEx, nvtxDomainRangePushEx}));
}

Action pop(Statement &s) {
  bool in_domain = s.has("domain");
  return showing_depth(
      s, [=, domain = domain_option(s)] { return in_domain ? nvtxDomainRangePop(domain()) : nvtxRangePop(); });
}

Action range(Statement &s) {
  Statement closing{.name = s.name};
  if (s.has("domain")) closing.options["domain"] = s.options["domain"];
  return [open = push(s), body = s.body, close = pop(closing)] {
    open();
    if (body) body();
    close();
  };
}

Action start(Statement &s) {
  return [key = Text{s.word(0)}, call = annotate<nvtxRangeId_t>(
                                     s, {nvtxRangeStartA, nvtxRangeStartW, nvtxRangeStartEx, nvtxDomainRangeStartEx})] {
    nvtxRangeId_t id = call();
    std::lock_guard guard(lock);
    open_ranges[key()] = id;
  };
}

Action end(Statement &s) {
  bool in_domain = s.has("domain");
  return [=, key = Text{s.word(0)}, domain = domain_option(s)] {
    std::unique_lock guard(lock);
    auto entry = open_ranges.extract(key());
    guard.unlock();
    if (!entry) fail("no range was started as " + key());
    in_domain ? nvtxDomainRangeEnd(domain(), entry.mapped()) : nvtxRangeEnd(entry.mapped());
  };
}

Action mark(Statement &s) { return annotate<void>(s, {nvtxMarkA, nvtxMarkW, nvtxMarkEx, nvtxDomainMarkEx}); }

Action name_category(Statement &s) {
  return [category = s.number(0), name = s.word(1), domain = domain_option(s)] {
    nvtxDomainHandle_t handle = domain();
    handle ? nvtxDomainNameCategoryA(handle, category, name.c_str()) : nvtxNameCategoryA(category, name.c_str());
  };
}

Action name_thread(Statement &s) {
  return [name = Text{s.word(0)}] { nvtxNameOsThreadA(gettid(), name().c_str()); };
}

Action name_stream(Statement &s) {
  return [stream = s.word(0), name = s.word(1)] { nvtxNameCuStreamA(find_stream(stream), name.c_str()); };
}

} // namespace

Commands nvtx_commands() {
  return {
      {"push", push},
      {"pop", pop},
      {"range", range},
      {"start", start},
      {"end", end},
      {"mark", mark},
      {"name_category", name_category},
      {"name_thread", name_thread},
      {"name_stream", name_stream},
  };
}

} // namespace script
