"""What medspaCy does in the benchmarks. It runs in an environment of its own: see `harness.peer`."""

from benchmarks.harness import memory_here, timed


def extracted(notes, phrases, sentences):
    import spacy
    from loguru import logger
    from medspacy.ner import TargetRule

    logger.remove()
    # Its fastest form: spaCy's own tokeniser and sentence splitter, and no section detection.
    nlp = spacy.blank("en")
    splitter = nlp.add_pipe("sentencizer")
    nlp.add_pipe("medspacy_target_matcher").add([TargetRule(phrase, "TERM") for phrase in phrases])
    context = nlp.add_pipe("medspacy_context")

    def extract(notes):
        return len([term._.is_negated for note in nlp.pipe(notes) for term in note.ents])

    def is_negated(phrase, sentence):
        note, at = splitter(nlp.make_doc(sentence)), sentence.find(phrase)
        span = note.char_span(at, at + len(phrase), "TERM", alignment_mode="expand") if at >= 0 else None
        note.ents = [span] if span else []
        return any(term._.is_negated for term in context(note).ents)

    memory = memory_here(extract, notes)
    mentions, seconds = timed(lambda: extract(notes), 2)
    negated = [is_negated(*each) for each in sentences]
    return {"seconds": seconds, "mentions": mentions, "negated": negated, "memory": memory}
