epochs: 5
per_task:
  films:
    template: "{text} The film was {mask}."
    label_words: {negative: boring, positive: wonderful}
