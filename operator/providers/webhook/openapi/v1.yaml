openapi: 3.0.3
info:
  title: cloudseed load balancer webhook
  version: v1
  license: {name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0"}
  description: |
    What cloudseed asks of a load balancer service. A balancer is identified by a cluster ID and a Service UID, and by
    nothing else: names are reused, and one Service UID may appear in two clusters after a restore.

    **Proof.** Every answer is a JSON object of at most 4 MiB that carries `apiVersion` and repeats the IDs that were
    asked for. Anything else is an error, and cloudseed changes nothing because of it. A balancer that does not exist
    is a 200 with `state: Absent`. A 404 is always an error, since any proxy can send one. Redirects are not followed.

    **Repetition.** Any request may arrive twice, or while its twin is still running. Once a write is answered, every
    later read shows it, also after the server restarts.

    **Time.** Answer within 20 seconds. For longer work, store the request and answer `Pending` or `Deleting`.

    **Trust.** All of `spec` except `tenant`, and both IDs, come from a user cluster. Treat them as untrusted text.

    **Versions.** cloudseed ignores fields of an answer that it does not know. Within v1, an answer may gain optional
    fields, and a request gains a field only for a server that asks for it in `/v1/info`. Any other change is a new
    version under a new path.
servers:
  - url: https://lb.example.com
    description: The URL of `--webhook NAME=URL`. It may have a path.
security:
  - token: []

paths:
  /v1/info:
    get:
      operationId: getInfo
      summary: Show that the server speaks this contract and accepts the token
      responses:
        "200":
          description: The server is at work.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Info"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/SlowDown"}
        "503": {$ref: "#/components/responses/Retry"}

  /v1/clusters/{clusterID}/balancers:
    parameters:
      - $ref: "#/components/parameters/clusterID"
    get:
      operationId: listBalancers
      summary: List one cluster's balancers
      description: |
        All that are not `Absent`, each once. A cluster that the server has never seen has an empty list. A server that
        cannot tell answers 503. Paging is needed only above 4 MiB; all pages together hold at most 64 MiB and 10000
        balancers, in at most 1000 pages.
      parameters:
        - name: pageToken
          in: query
          description: The `nextPageToken` of the page before.
          schema: {type: string}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BalancerList"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/SlowDown"}
        "503": {$ref: "#/components/responses/Retry"}

  /v1/clusters/{clusterID}/balancers/{serviceUID}:
    parameters:
      - $ref: "#/components/parameters/clusterID"
      - $ref: "#/components/parameters/serviceUID"
    get:
      operationId: getBalancer
      summary: Read one balancer, or learn that it is absent
      responses:
        "200": {$ref: "#/components/responses/Balancer"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "429": {$ref: "#/components/responses/SlowDown"}
        "503": {$ref: "#/components/responses/Retry"}
    put:
      operationId: ensureBalancer
      summary: Create the balancer, or replace its spec
      description: |
        The spec replaces the old one whole, also while that is `Pending`. The balancer keeps its addresses, unless
        `ipFamilies` drops their family or `requestedAddress` names another. What the server cannot do, it refuses with
        422 or explains in `warning`; it never ignores `sourceRanges`. Answer 409 while the balancer is `Deleting`.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/EnsureRequest"}
      responses:
        "200": {$ref: "#/components/responses/Balancer"}
        "202": {$ref: "#/components/responses/Accepted"}
        "400": {$ref: "#/components/responses/Refused"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Retry"}
        "422": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/SlowDown"}
        "503": {$ref: "#/components/responses/Retry"}
    delete:
      operationId: deleteBalancer
      summary: Delete the balancer
      description: Answers `Absent` once nothing is left, also if there never was anything, and `Deleting` until then.
      responses:
        "200": {$ref: "#/components/responses/Balancer"}
        "202": {$ref: "#/components/responses/Accepted"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409": {$ref: "#/components/responses/Retry"}
        "422": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/SlowDown"}
        "503": {$ref: "#/components/responses/Retry"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    clusterID:
      name: clusterID
      in: path
      required: true
      description: The UID of the cluster's `kube-system` namespace.
      schema: {type: string, minLength: 1}
    serviceUID:
      name: serviceUID
      in: path
      required: true
      description: The Service's `metadata.uid`.
      schema: {type: string, minLength: 1}

  headers:
    Retry-After:
      description: Seconds to wait. cloudseed waits 300 at most, and backs off by itself without this header.
      schema: {type: integer, minimum: 0}

  responses:
    Balancer:
      description: The balancer as it stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Balancer"}
    Accepted:
      description: The same as 200, for a balancer that is `Pending` or `Deleting`. Only `state` counts.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Balancer"}
    Refused:
      description: A person has to change something. The balancer is as it was.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized:
      description: The token is missing or wrong. Nothing was done.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Retry:
      description: Not now. This request is sent again later.
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    SlowDown:
      description: Too many requests. Those of all clusters pause.
      headers:
        Retry-After: {$ref: "#/components/headers/Retry-After"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}

  schemas:
    ApiVersion:
      type: string
      enum: [webhook.cloudseed.dev/v1]

    Info:
      type: object
      required: [apiVersion, name]
      properties:
        apiVersion: {$ref: "#/components/schemas/ApiVersion"}
        name: {type: string, description: What the server calls itself.}
      example: {apiVersion: webhook.cloudseed.dev/v1, name: example-lbaas 2.1}

    Error:
      type: object
      required: [apiVersion, message]
      properties:
        apiVersion: {$ref: "#/components/schemas/ApiVersion"}
        message:
          type: string
          description: The cause and the remedy. The cluster's users see it, so it names no other tenant.
      example: {apiVersion: webhook.cloudseed.dev/v1, message: "port 53 is UDP; only TCP is balanced"}

    BalancerList:
      type: object
      required: [apiVersion, clusterID, items]
      properties:
        apiVersion: {$ref: "#/components/schemas/ApiVersion"}
        clusterID: {type: string}
        items:
          type: array
          description: Never null or left out.
          items: {$ref: "#/components/schemas/Balancer"}
        nextPageToken: {type: string, maxLength: 1024, description: Absent or empty on the last page.}
      example: {apiVersion: webhook.cloudseed.dev/v1, clusterID: c1, items: []}

    Balancer:
      type: object
      required: [apiVersion, clusterID, serviceUID, state]
      properties:
        apiVersion: {$ref: "#/components/schemas/ApiVersion"}
        clusterID: {type: string}
        serviceUID: {type: string}
        state:
          type: string
          enum: [Ready, Pending, Deleting, Absent]
          description: |
            `Ready`: the spec is in force at the addresses, whether or not a backend is healthy. `Pending`: the spec is
            stored and the server keeps working on it by itself. `Deleting`: something is left. `Absent`: nothing is.
        spec: {$ref: "#/components/schemas/Spec"}
        addresses:
          type: array
          maxItems: 32
          description: At least one when `Ready`, which is when they go into the Service's status.
          items: {$ref: "#/components/schemas/Address"}
        retryAfterSeconds:
          type: integer
          minimum: 0
          description: When to read a `Pending` or `Deleting` balancer again. The default is 2; the range used is 1 to 300.
        warning:
          type: string
          description: Something that a person must know, such as why it stays `Pending`. It becomes a Warning event.
      example:
        apiVersion: webhook.cloudseed.dev/v1
        clusterID: c1
        serviceUID: s1
        state: Ready
        addresses: [{ip: 192.0.2.10, ipMode: Proxy}]
        spec:
          tenant: cluster-abc
          clusterName: kubernetes
          namespace: default
          name: web
          ports: [{name: http, protocol: TCP, port: 80, nodePort: 30080, appProtocol: http}]
          backends: [{node: w1, ip: 10.0.0.1}]
          ipFamilies: [IPv4]
          externalTrafficPolicy: Local
          healthCheckNodePort: 32000
          sessionAffinity: ClientIP
          sourceRanges: [198.51.100.0/24]
          requestedAddress: 192.0.2.10
          parameters: {algorithm: leastconn}

    Address:
      type: object
      description: An `ip`, a `hostname` or both.
      properties:
        ip: {type: string}
        hostname: {type: string, maxLength: 253, description: A DNS name.}
        ipMode:
          type: string
          enum: [VIP, Proxy]
          default: VIP
          description: "`Proxy` if traffic reaches the Nodes addressed to them, `VIP` if it is still addressed to `ip`."

    EnsureRequest:
      type: object
      required: [apiVersion, spec]
      properties:
        apiVersion: {$ref: "#/components/schemas/ApiVersion"}
        spec: {$ref: "#/components/schemas/Spec"}
        publishedAddresses:
          type: array
          items: {type: string}
          description: |
            The IPs and host names in the Service's status. A server that creates the balancer should reuse them if
            they are free. Users can write a status, so this never entitles anybody to an address that is taken.

    Spec:
      type: object
      description: |
        Present in every state but `Absent`, as last accepted: cloudseed compares it with what it wants, and writes
        only if they differ. The order within a list means nothing. In an answer, an empty string, list or map may be
        left out or null. At most 2 MiB.
      required: [externalTrafficPolicy, sessionAffinity]
      properties:
        tenant:
          type: string
          description: |
            The namespace of the CloudControllerConfig, which a tenant cannot forge: use it for quotas. cloudseed never
            changes another tenant's balancer, and claims one whose tenant is empty.
        clusterName: {type: string, description: For display. Not unique.}
        namespace: {type: string, description: The Service's namespace.}
        name: {type: string, description: The Service's name.}
        ports:
          type: array
          items: {$ref: "#/components/schemas/Port"}
        backends:
          type: array
          description: One for each Node and IP family. May be empty, and the balancer keeps its addresses then.
          items: {$ref: "#/components/schemas/Backend"}
        ipFamilies:
          type: array
          description: The families in which addresses are wanted.
          items: {type: string, enum: [IPv4, IPv6]}
        externalTrafficPolicy: {type: string, enum: [Cluster, Local]}
        healthCheckNodePort:
          type: integer
          minimum: 1
          maximum: 65535
          description: With `Local`, only backends that answer 200 to `GET /healthz` on this port may get traffic.
        sessionAffinity: {type: string, enum: [None, ClientIP]}
        sourceRanges:
          type: array
          description: The CIDRs of the clients that may connect. Empty admits all.
          items: {type: string}
        requestedAddress: {type: string, description: The IP in the Service's `loadBalancerIP`.}
        parameters:
          type: object
          description: The Service's annotations that begin with `webhook.cloudseed.dev/`, without that prefix.
          additionalProperties: {type: string}

    Port:
      type: object
      required: [protocol, port]
      properties:
        name: {type: string}
        protocol: {type: string, enum: [TCP, UDP, SCTP]}
        port: {type: integer, minimum: 1, maximum: 65535, description: Where the balancer listens.}
        nodePort:
          type: integer
          minimum: 1
          maximum: 65535
          description: Where the backends listen. Absent if the Service allocates no node ports.
        appProtocol: {type: string}

    Backend:
      type: object
      required: [node, ip]
      properties:
        node: {type: string, description: The Node's name.}
        ip: {type: string}
