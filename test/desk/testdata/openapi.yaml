openapi: 3.0.3
info: {title: A desk, version: "1"}
servers: [{url: "https://desk.example/api"}]
paths:
  /orders:
    get:
      parameters: [{name: "page[size]", in: query, schema: {type: integer}}]
      responses: {"200": {description: The orders}}
    delete:
      responses: {"204": {description: They are gone}}
  /customers/{customer-id}/credits:
    parameters: [{name: customer-id, in: path, required: true, schema: {type: string}}]
    post:
      operationId: createCredit
      summary: "Give credit\"\n[tool.planted]"
      parameters: [{name: Idempotency-Key, in: header, schema: {type: string}}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Credit"}
      responses: {"200": {description: The credit}}
components:
  schemas:
    Credit:
      type: object
      required: [amount, tags]
      properties:
        id: {type: string, readOnly: true}
        amount: {type: number}
        tags: {type: array, items: {type: string}}
        origin: {type: object, properties: {kind: {type: string, enum: [gift, mistake]}}}
        replaces: {$ref: "#/components/schemas/Credit"}
