#pragma once

// The parts of the pages that `--html` writes. A page has no script and refers to no other file.

#include <pugixml.hpp>
#include <string>
#include <vector>

#include "client/report/report.h"

namespace kiln::cli {

// Appends an element. Whatever `text` holds stays text.
pugi::xml_node AddElement(pugi::xml_node parent, const char* name, const std::string& text = "",
                          const std::string& style_class = "");

class HtmlPage {
 public:
  explicit HtmlPage(const char* title);

  void AddParagraph(const std::string& text);
  // Adds a tile to the row of them under the title.
  void AddFigure(const std::string& label, const std::string& value);

  struct Column {
    std::string heading;
    std::string style_class;
  };
  // Returns the table's body.
  pugi::xml_node AddTable(const std::vector<Column>& columns);

  std::string Text() const;

 private:
  pugi::xml_document document_;
  pugi::xml_node main_;
  pugi::xml_node figures_;
};

// Draws speed-ups as bars that start from 1, on a logarithmic scale that they all share.
class SpeedScale {
 public:
  // Widens the scale so that it holds this ratio. Call it for all of them before drawing one.
  void Hold(double ratio);
  // Draws a bar to the median, and a line between the quartiles. A `muted` bar is grey.
  void Draw(pugi::xml_node parent, const client::Spread& ratio, bool muted = false) const;
  // Describes the scale in a sentence.
  std::string Legend() const;

 private:
  // Returns the ratio's place, as a percentage of the width.
  double PlaceOf(double ratio) const;

  double lowest_ = -1;  // The ends of the scale, as powers of two.
  double highest_ = 1;
};

}  // namespace kiln::cli
