const search = document.getElementById("search");
if (search) {
  const groups = [...document.getElementById("nodes").tBodies].map((body) => {
    const [head, ...rows] = body.rows;
    const textOf = (row) => [...head.cells, ...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    return { body, rows: rows.map((row) => ({ row, text: textOf(row) })) };
  });
  const total = groups.reduce((sum, group) => sum + group.rows.length, 0);
  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    let shown = 0;
    for (const { body, rows } of groups) {
      const before = shown;
      for (const { row, text } of rows) {
        row.hidden = !words.every((word) => text.includes(word));
        shown += !row.hidden;
      }
      body.hidden = shown === before;
    }
    document.getElementById("matches").value = `${shown} of ${total} nodes`;
  };
  search.addEventListener("input", filter);
  filter();
}
