// Lets a Windows program under Wine run the Linux tool that this file is named after.
#include <windows.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

static std::string on_linux(std::string word) {
  std::replace(word.begin(), word.end(), '\\', '/');
  for (size_t at; (at = word.find("Z:/")) != word.npos;) word.erase(at, 2);
  return word;
}

int main(int count, char** arguments) {
  const std::string self = on_linux(arguments[0]);
  std::string tool = self.substr(self.rfind('/') + 1);
  tool = tool.substr(0, tool.rfind(".exe"));

  // A Linux process cannot write to Wine's pipes.
  const std::string log = "tool-" + std::to_string(GetCurrentProcessId()) + ".log";
  const std::string script = "PATH=$LINUX_PATH TMPDIR=. exec \"$@\" >" + log + " 2>&1";
  std::vector<std::string> words{"/bin/sh", "-c", script, "sh", tool};
  for (int i = 1; i < count; ++i) {
    // ExecuTorch's package gives this option, which only MSVC's linker knows.
    const std::string word = arguments[i];
    if (word.rfind("-Wl,/INCLUDE:", 0) != 0) words.push_back(on_linux(word));
  }
  std::vector<const char*> command;
  for (const std::string& word : words) command.push_back(word.c_str());
  command.push_back(nullptr);

  const auto spawn = reinterpret_cast<long (*)(const char**, int)>(
      GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp"));
  const long status = spawn(command.data(), /*wait=*/true);

  if (FILE* said = std::fopen(log.c_str(), "rb")) {
    for (int byte; (byte = std::fgetc(said)) != EOF;) std::putchar(byte);
    std::fclose(said);
  }
  std::remove(log.c_str());
  return status;
}
