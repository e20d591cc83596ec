model: openai/gpt-6.1-terra

mcp_servers:
  lab:
    description: The tools of the system under investigation.
    config:
      mode: streamable-http
      url: "{{ env.AGENTLAB_MCP_URL }}"
      headers:
        Authorization: "Bearer {{ env.AGENTLAB_TOKEN }}"

# HolmesGPT has no one switch for these. They are all that 0.45.0 turns on by itself.
toolsets:
  aks/core: { enabled: false }
  aks/node-health: { enabled: false }
  argocd/core: { enabled: false }
  bash: { enabled: false }
  cilium/core: { enabled: false }
  connectivity_check: { enabled: false }
  core_investigation: { enabled: false }
  crossplane/core: { enabled: false }
  docker/core: { enabled: false }
  helm/core: { enabled: false }
  hubble/observability: { enabled: false }
  inspektor-gadget/node: { enabled: false }
  inspektor-gadget/tcpdump: { enabled: false }
  internet: { enabled: false }
  kubernetes/core: { enabled: false }
  kubernetes/kube-prometheus-stack: { enabled: false }
  kubernetes/live-metrics: { enabled: false }
  kubernetes/logs: { enabled: false }
  kubevela/core: { enabled: false }
  notion: { enabled: false }
  opensearch/query_assist: { enabled: false }
  openshift/core: { enabled: false }
  openshift/live-metrics: { enabled: false }
  openshift/logs: { enabled: false }
  openshift/security: { enabled: false }
  robusta: { enabled: false }
  skills: { enabled: false }
  slab: { enabled: false }
