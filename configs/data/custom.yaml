# Custom data under data.root, in any format that docs/data.md lists.
name: custom
