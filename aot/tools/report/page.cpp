#include "aot/tools/report/page.h"

namespace ingot {
namespace {

constexpr const char* head = R"css(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #59636e; --rule: #d8dee4;
  --panel: #f5f7f9; --link: #0b5cad; --mark: #fff3c4; --total: #c2410c; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181d; --ink: #e3e8ee; --faint: #98a3af; --rule: #323a44; --panel: #1c222a;
    --link: #79b8ff; --mark: #43391a; --total: #ffa057; }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1400px; margin: 0 auto; padding: 8px 24px 48px; }
h1 { font-size: 24px; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 20px; margin-top: 40px; padding-top: 16px; border-top: 2px solid var(--rule); }
h3 { font-size: 15px; margin: 24px 0 6px; }
p { margin: 6px 0; color: var(--faint); }
a { color: var(--link); text-decoration: none; }
a:hover { text-decoration: underline; }
nav a { margin-right: 16px; }
dl { display: flex; flex-wrap: wrap; gap: 8px; }
dl div { background: var(--panel); border-radius: 6px; padding: 6px 14px; }
dt { color: var(--faint); font-size: 12px; }
dd { margin: 0; font-size: 16px; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; }
.wide table { width: 100%; }
th, td { padding: 3px 8px; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top; white-space: nowrap; }
th { color: var(--faint); font-weight: 600; }
tr:target { background: var(--mark); }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.names { white-space: normal; overflow-wrap: anywhere; min-width: 160px; }
.kernel a { display: block; max-width: min(15vw, 280px); overflow: hidden; text-overflow: ellipsis; }
.size { white-space: normal; min-width: 64px; }
.bar { width: 48px; min-width: 48px; }
.bar div { height: 10px; margin-top: 5px; background: var(--total); }
summary { cursor: pointer; overflow-wrap: anywhere; }
pre { font: 12px/1.4 ui-monospace, monospace; background: var(--panel); padding: 10px;
  max-height: 70vh; overflow: auto; scroll-margin-top: 40px; }
svg { width: 100%; }
svg text { font-size: 11px; fill: var(--faint); }
svg rect { stroke: var(--paper); stroke-width: .5; }
svg rect:hover { fill: var(--total); }
.shade0 { fill: #5b93c9; } .shade1 { fill: #8fb8de; }
.shade2 { fill: #5fa8a0; } .shade3 { fill: #9acbc4; }
.grid { stroke: var(--rule); }
.total { fill: none; stroke: var(--total); stroke-width: 1.5; pointer-events: none; }
</style>
)css";

}  // namespace

std::string whole_page(const std::string& title, const Html& body) {
  return head + Html("<title>{}</title>\n<body>\n{}</body>\n</html>\n", title, body).markup();
}

}  // namespace ingot
