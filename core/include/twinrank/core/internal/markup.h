#pragma once

#include <string>
#include <string_view>

namespace twinrank::internal {

/// Any bytes, as text or as a quoted attribute's value in HTML, SVG or XML.
std::string escaped(std::string_view text);

/// A whole page, which loads nothing. `title` is text, `body` is HTML, and `style` is more CSS.
std::string html_page(std::string_view title, std::string_view body, std::string_view style = "");

}  // namespace twinrank::internal
