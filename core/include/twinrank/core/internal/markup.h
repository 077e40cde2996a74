#pragma once

// What the HTML and XML reports share.

#include <string>
#include <string_view>

namespace twinrank::internal {

/// Escapes any bytes, so that they are safe as text or as a quoted attribute in HTML, SVG and XML.
std::string escaped(std::string_view text);

/// A complete page that loads no other resource. `title` is plain text, `body` is HTML, and `style`
/// is CSS to add to the shared style sheet.
std::string html_page(std::string_view title, std::string_view body, std::string_view style = "");

}  // namespace twinrank::internal
