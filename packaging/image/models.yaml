# Used only while the image is built. Routing a text with it fetches the model of that language.
version: 1
agents:
  billing:
    openai: {url: "http://127.0.0.1:9001/v1"}
    price: free
    skills:
      refund:
        triggers: [I want my money back, I was charged twice]
