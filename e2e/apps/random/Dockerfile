FROM hearth.internal/node
COPY . /
CMD ["node", "/server.mjs"]
