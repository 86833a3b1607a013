#include "support/symbols.hpp"

namespace halfcheck {

std::string spelled_name(const std::string& symbol) {
  constexpr std::size_t longest = 100;
  std::string name = demangled(symbol).value_or(symbol);
  if (name.starts_with("void ")) name.erase(0, 5);
  int depth = 0;
  for (std::size_t i = name.size(); name.ends_with(')') && i-- > 0;) {
    depth += static_cast<int>(name[i] == ')') - static_cast<int>(name[i] == '(');
    if (depth == 0) name.resize(i);
  }
  return name.size() > longest && name.ends_with('>') ? name.substr(0, name.find('<')) + "<...>"
                                                      : name;
}

KernelFault with_name(const KernelFault& fault, const std::string& symbol,
                      const std::string& name) {
  std::string message = fault.what();
  if (const std::size_t at = message.find(symbol); at != std::string::npos)
    message.replace(at, symbol.size(), name);
  return {fault.cause, message, fault.names_line};
}

}  // namespace halfcheck
