"""The style sheet is a Python string because a Flower bundle holds no CSS or HTML files."""

STYLE = """
:root { --ink: #1c2330; --soft: #566070; --line: #dde1e7; --wash: #f4f6f8;
  --blue: #1b62ab; --orange: #c4560c; --red: #b3261e; --green: #14785a; --amber: #9a5b00; }
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact; }
body { margin: 0; color: var(--ink); background: #fff; font: 16px/1.5 system-ui, sans-serif;
  -webkit-text-size-adjust: 100%; overflow-wrap: anywhere; }
main { max-width: 78rem; margin: auto; padding: 1.1rem 1rem 3rem; }
h1 { font-size: 1.45rem; line-height: 1.25; margin: 0; }
h2 { font-size: 1.15rem; margin: 1.8rem 0 .3rem; break-after: avoid; }
h3 { font-size: 1.05rem; margin: 1.6rem 0 .4rem; break-after: avoid; }
p, ul, dl { margin: .5rem 0; max-width: 48rem; }
ul { padding-left: 1.2rem; }
li + li { margin-top: .3rem; }
a { color: var(--blue); }
bdi { font-weight: 600; white-space: pre-wrap; }
table bdi, .short { display: inline-block; max-width: 100%; }
:is(p, li, dd) .short { display: inline; white-space: pre; }
code { font: .88em ui-monospace, monospace; background: #e8ebef; padding: .1em .25em; }
dt { font-weight: 600; margin-top: .4rem; break-after: avoid; }
dd { margin: 0; color: var(--soft); }
header p, .aside, .soft { color: var(--soft); }
.aside { font-size: .875rem; }
.soft { white-space: nowrap; }
header { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: end;
  gap: .3rem 2rem; }
header > div { flex: 1 1 30rem; }
header p { margin: .1rem 0 0; max-width: none; font-size: .875rem; }
header strong { color: var(--ink); }
nav { display: flex; flex-wrap: wrap; gap: .3rem 1.2rem; font-size: .875rem; }
details { margin: .5rem 0; }
summary { color: var(--blue); cursor: pointer; }

#answers, .cards { display: grid; gap: .8rem; margin: .8rem 0;
  grid-template-columns: repeat(auto-fit, minmax(min(21rem, 100%), 1fr)); }
.cards.small { grid-template-columns: repeat(auto-fill, minmax(min(13.5rem, 100%), 1fr)); }
#answers { font-size: .9rem; line-height: 1.4; }
#answers:has(> :nth-child(4):last-child) {
  grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr)); }
#answers > article { display: flex; flex-direction: column; padding: .75rem .9rem;
  background: var(--wash); border-radius: .4rem; border-top: 4px solid var(--tone, var(--line));
  break-inside: avoid; }
#answers h2 { font-size: 1rem; margin: 0; }
#answers :is(p, ul, .scroll, .line) { margin: .4rem 0 0; }
#answers .aside { font-size: .8rem; }
#answers table { width: 100%; font-size: .85rem; }
#answers :is(th, td) { padding: .1rem 0 .1rem .5rem; }
#answers :is(th, td):first-child { padding-left: 0; }
.figures :is(th, td) + * { text-align: right; white-space: nowrap; }
.good { --tone: var(--green); }
.warn { --tone: var(--amber); }
.bad { --tone: var(--red); }
.big { font-size: 1.7rem; line-height: 1.15; color: var(--tone, var(--ink)); }
.more { margin-top: auto; padding-top: .4rem; font-size: .8rem; align-self: start; }

.action { display: grid; gap: 0 2rem; margin: .8rem 0; padding: .7rem .9rem; font-size: .9rem;
  grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr));
  border: 1px solid var(--line); border-left: 4px solid var(--amber); border-radius: .4rem;
  break-inside: avoid; }
#what-to-do > .aside { max-width: none; margin: 0; }
.action h3 { grid-column: 1 / -1; margin: 0; font-size: 1rem; }
.action .aside { margin-bottom: .1rem; }
.line { display: block; padding: .35em .6em; max-width: 48rem; white-space: pre-wrap;
  user-select: all; -webkit-user-select: all; }

#details { margin-top: 1.8rem; border-top: 1px solid var(--line); }
.fold { margin: 0; border-bottom: 1px solid var(--line); }
.fold > summary { padding: .55rem 0; }
.fold > summary h2 { display: inline; margin-left: .3rem; font-size: 1.05rem; color: var(--ink); }
.fold > section { max-width: 64rem; padding-bottom: 1.2rem; scroll-margin-top: 3.5rem; }
.fold > section > article:first-child > h3 { margin-top: .4rem; }
.printed > section { font-size: .9rem; }
.facts { display: grid; grid-template-columns: 11rem minmax(0, 1fr); gap: .3rem 1rem;
  max-width: none; }
.facts dt { margin: 0; break-after: auto; }
.facts dd { color: inherit; }
.statement { white-space: pre-line; }
.paper { display: none; }
.badge { font-size: .75rem; font-weight: 400; padding: 0 .45em; white-space: nowrap;
  color: var(--soft); border: 1px solid; border-radius: 1em; }
.badge.shortcut { color: var(--red); }
.badge.unverified, .badge.unseen { color: var(--orange); }

.scroll { overflow-x: auto; margin: .5rem 0; }
/* A shade at the edge while there is more to the right. The cover scrolls over it at the end. */
.fold .scroll { background: linear-gradient(#fff, #fff) right / 1.5rem 100% no-repeat local,
  linear-gradient(to left, #0003, #0000) right / 1rem 100% no-repeat; }
table { border-collapse: collapse; font-size: .875rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .5rem; text-align: left; vertical-align: top; overflow-wrap: normal;
  border-bottom: 1px solid var(--line); }
th { color: var(--soft); font-weight: 400; vertical-align: bottom; }
tr { break-inside: avoid; }
table bdi, .row bdi { font-weight: 400; }
table bdi { width: max-content; max-width: min(18rem, 38vw); overflow-wrap: anywhere;
  vertical-align: top; }
.whole bdi { max-width: min(14rem, 38vw); }
.matrix td + td { padding: 1px; vertical-align: middle; }
.matrix td + td, .matrix th + th { text-align: center; white-space: nowrap; }
.matrix td, .matrix th { border: 0; }
.matrix th + th { padding: .25rem .1rem; }
.matrix th bdi { padding: 0 .3rem; max-width: min(10rem, 16vw); }
.matrix td:first-child { padding-left: 0; white-space: nowrap; }
.matrix td:first-child bdi { max-width: min(14rem, 26vw); }
.cell { display: block; min-width: 2.1em; padding: .3rem .2rem;
  background: rgb(27 98 171 / var(--share)); }
.cell.dark { color: #fff; }

figure { margin: 1rem 0; max-width: 48rem; break-inside: avoid; }
.cards { margin: 0; gap: 0 2rem; }
figcaption { font-weight: 600; margin-bottom: .3rem; }
svg { overflow: visible; font-size: 12px; fill: var(--soft); }
.area { position: relative; }
.area > svg { position: absolute; width: 100%; height: 100%; }
.row { display: grid; grid-template-columns: minmax(0, 30%) 1fr 3.7em; gap: 0 .8rem;
  min-height: 1.45rem; font-size: .875rem; line-height: 1.25; }
.row > span { align-self: center; padding: .1rem 0; }
.row > span:last-child { white-space: nowrap; text-align: right;
  font-variant-numeric: tabular-nums; }
.plot .area { height: 13rem; margin: .7rem 1.1rem 1.5rem 2.9rem; }
.tall .plot .area { height: 19rem; }
.small .plot .area { height: 8rem; }
.axis, .legend { color: var(--soft); font-size: .8rem; }
.area + .axis, .row + .axis { text-align: center; }
.row + .axis { padding: 0 3.3rem 0 30%; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; margin: .3rem 0; }
.legend svg { width: 1.7rem; height: .7rem; margin-right: .3rem; }

svg, .s0 { color: var(--blue); }
.s1, .unseen { color: var(--orange); --dash: 7 3; }
.s2 { color: var(--green); --dash: 2 3; }
.s3 { color: #8a3fa0; --dash: 9 3 2 3; }
.s4 { color: var(--ink); --dash: 4 4; }
.s5 { color: #c2185b; --dash: 14 3; }
.s6 { color: #7a6a00; --dash: 1 5; }
.s7 { color: #00838f; --dash: 5 2 1 2 1 2; }
path { fill: none; stroke: currentColor; vector-effect: non-scaling-stroke; }
line, rect { stroke: currentColor; }
circle, rect { fill: currentColor; }
.grid { stroke: var(--line); }
.rule { stroke: var(--ink); stroke-dasharray: 4 3; }
.bar, .curve { stroke-width: 2; }
.curve { stroke-dasharray: var(--dash, none); stroke-linejoin: round; }
.faint { opacity: .4; }
.haze { opacity: .15; }
.dots { stroke-width: 5; stroke-linecap: round; }
.dots.fine { stroke-width: 3; }
.plain { color: var(--soft); }
circle.hollow, circle.unseen { fill: #fff; stroke: currentColor; stroke-width: 2; }
circle.chosen { fill: var(--orange); stroke: var(--ink); stroke-width: 1.5; }
rect { stroke-width: 0; shape-rendering: crispEdges; }
.present, .shade0 { color: #d5deea; }
.shade1 { color: #a9bbd3; }
.shade2 { color: #7590b5; }
.shade3 { color: #456590; }
.shade4 { color: #142a4a; }
.missed { color: var(--red); stroke-width: 1; }
.clipped { color: #e3a008; stroke-width: 1; }

@media (max-width: 30rem) {
  h1 { font-size: 1.3rem; }
  .facts { display: block; }
  .facts dt { margin-top: .5rem; }
  .row { gap: 0 .5rem; font-size: .8rem; }
  table { font-size: .8rem; }
  th, td { padding: .25rem .3rem; }
}
@page { margin: 14mm; }
@media print {
  html { font-size: 12px; }
  body { font-size: 1rem; }
  main { padding: 0; }
  nav, .more, .fold:not([open], .printed) { display: none; }
  .paper { display: block; }
  #answers, .action { grid-template-columns: 1fr 1fr; }
  #details, .fold { border: 0; }
  .fold > summary { list-style: none; break-after: avoid; }
  .fold > summary h2 { margin: 0; font-size: 1.3rem; }
  .printed { break-before: page; }
  .printed::details-content { content-visibility: visible; }
  svg { font-size: 10px; }
  .scroll, .fold .scroll { overflow: visible; background: none; }
  table bdi:not(.short) { width: auto; min-width: 4em; }
  th, td { padding: .2rem .3rem; }
  p, li, dd { break-inside: avoid; }
  h2 + p, h3 + p { break-after: avoid; }
  details:not([open], .fold) > summary::after { content: " (on screen only)"; }
}
"""
