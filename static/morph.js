// Make an element match new markup in place, so scroll position, focus and open sections survive.

export function morph(element, target) {
  for (const { name } of [...element.attributes]) {
    if (!target.hasAttribute(name) && !belongsToReader(element, name)) element.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) {
    if (element.getAttribute(name) !== value && !belongsToReader(element, name)) {
      element.setAttribute(name, value);
    }
  }
  morphChildren(element, target);
}

function belongsToReader(element, name) {
  return name === "open" || (name === "tabindex" && element === document.activeElement);
}

function morphChildren(parent, target) {
  // Whatever has gone goes first. Moving a kept node past it would take that node's focus away.
  const wanted = new Set([...target.children].map((child) => child.id));
  const known = new Map();
  for (const child of [...parent.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) known.set(child.id, child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const node of [...target.childNodes]) {
    const match = node.id ? known.get(node.id) : alike(next, node);
    if (!match || match.nodeName !== node.nodeName) {
      parent.insertBefore(node, next);
      continue;
    }
    while (next && next !== match && !next.id) next = drop(next);
    if (match === next) next = next.nextSibling;
    else parent.insertBefore(match, next);
    if (match.isEqualNode(node)) continue;
    if (match instanceof Element) morph(match, node);
    else match.nodeValue = node.nodeValue;
  }
  while (next) next = drop(next);
}

// The next node of the same sort, looking past text but never past an element.
function alike(from, node) {
  let candidate = from;
  while (node instanceof Element && candidate && !(candidate instanceof Element)) {
    candidate = candidate.nextSibling;
  }
  return candidate && !candidate.id && candidate.nodeName === node.nodeName ? candidate : null;
}

function drop(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}
