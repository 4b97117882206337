// Changes an element in place until it is like another. Nodes that stay are kept, and with them
// the reader's scroll position, focus and selection.

export function morph(element, fresh) {
  const focused = document.activeElement;
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = selection;
  update(element, fresh);
  // Restore the focus and selection, which moving a node or changing its text drops.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (!isCollapsed && anchorNode.isConnected && focusNode.isConnected) {
    const within = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
    selection.setBaseAndExtent(...within(anchorNode, anchorOffset), ...within(focusNode, focusOffset));
  }
}

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (node.id !== "chart") updateChildren(node, fresh); // chart.js manages the chart's children
}

function updateChildren(parent, fresh) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.id ?? ""}`;
  const unused = new Map();
  for (const child of parent.childNodes) {
    if (!unused.has(kind(child))) unused.set(kind(child), []);
    unused.get(kind(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = unused.get(kind(child))?.shift();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  // Elements stay where they are if they can, since the browser anchors its scrolling to them.
  let previous = null;
  for (const child of wanted) {
    const isLater = (other) => other.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING;
    const isInOrder = child.parentNode === parent && (!previous || isLater(previous));
    const isInPlace = child.parentNode === parent && child.previousSibling === previous;
    if (!(child.nodeType === Node.ELEMENT_NODE ? isInOrder : isInPlace)) {
      parent.insertBefore(child, previous ? previous.nextSibling : parent.firstChild);
    }
    previous = child;
  }
}
