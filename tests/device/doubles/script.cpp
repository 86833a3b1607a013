#include "device/doubles/script.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace halfcheck::doubles {

int scripted(const char* symbol) {
  if (const char* file = std::getenv("HALFCHECK_DOUBLE_CALLS")) {
    std::ofstream(file, std::ios::app) << symbol << '\n';
  }
  const char* script = std::getenv("HALFCHECK_DOUBLE_SCRIPT");
  const std::string prefix = std::string(symbol) + "=";
  if (script == nullptr || !std::string_view(script).starts_with(prefix)) return 0;

  const std::string action = script + prefix.size();
  while (action == "hang") pause();
  if (action == "crash") {
    std::fputs("the double's last words\n", stderr);
    std::raise(SIGKILL);  // Leaves no core file.
  }
  return std::stoi(action);
}

}  // namespace halfcheck::doubles
