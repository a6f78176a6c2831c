-- Fold the cells that only import, so that a chapter's page gets to the point.
-- Mark output that is prose, such as a long error, which may wrap. Other output may be a table, and scrolls.
function CodeBlock(block)
  local rest = ("\n" .. block.text):gsub("%b()", ""):gsub("\nimport [^\n]*", ""):gsub("\nfrom %S+ import [^\n]*", "")
  if block.classes:includes("cell-code") and not rest:find("%S") then
    local open = pandoc.RawBlock("html", '<details class="imports"><summary>Imports</summary>')
    return { open, block, pandoc.RawBlock("html", "</details>") }
  end
  if #block.classes == 0 and block.text:find(("[^\n]"):rep(130)) and not block.text:find("%S   +%S") then
    block.classes:insert("prose")
    return block
  end
end
