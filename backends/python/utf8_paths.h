#pragma once

#include <clocale>
#include <string>

namespace executorch_aoti {

// ExecuTorch opens files by narrow names, which Python's code page on Windows may be unable to
// spell. While this lives, they are UTF-8 on its thread.
class Utf8Paths {
#ifdef _MSC_VER
 public:
  Utf8Paths() { std::setlocale(LC_CTYPE, ".UTF8"); }
  Utf8Paths(const Utf8Paths&) = delete;
  ~Utf8Paths() {
    std::setlocale(LC_CTYPE, earlier_locale_.c_str());
    _configthreadlocale(earlier_scope_);
  }

 private:
  const int earlier_scope_ = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
  const std::string earlier_locale_ = std::setlocale(LC_CTYPE, nullptr);
#endif
};

}  // namespace executorch_aoti
